"""`baseline: mlx`, MLX's own operators, and `baseline: mlx-compile`, the same under mx.compile."""

from dataclasses import replace
from functools import partial

from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.sampling import Skip


def load(task: Task, made: Build, compiled: bool = False) -> Function:
    import mlx.core as mx

    if task.device == "cuda" and not mx.cuda.is_available():
        raise Skip("mlx[cuda] is not installed")
    form = task.operator.form("mlx")(mx, task.problem.dims, task.problem.dtype)
    return Function(mx.compile(form) if compiled else form, "mlx", scalars=task.problem.scalars)


KIND = Kind(load, needs=("mlx",))
COMPILED_KIND = replace(KIND, load=partial(load, compiled=True))
