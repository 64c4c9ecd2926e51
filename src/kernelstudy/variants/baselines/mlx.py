"""`baseline: mlx`, MLX's own operators, and `baseline: mlx-compile`, the same under mx.compile."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from kernelstudy.model.problem import Problem, arguments
from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.gradients import for_its_pass
from kernelstudy.variants.sampling import Skip


def load(task: Task, made: Build, compiled: bool = False) -> Function:
    import mlx.core as mx

    if task.device == "cuda" and not mx.cuda.is_available():
        raise Skip("mlx[cuda] is not installed")
    form = task.operator.form("mlx")(mx, task.problem.dims, task.problem.dtype)
    function = for_its_pass(Function(form, "mlx", scalars=task.problem.scalars), task.problem)
    if compiled and function.staged:
        raise Skip("mx.compile takes a backward pass only with its forward pass: use `both`")
    return replace(function, call=_compiled(function, task.problem)) if compiled else function


def _compiled(function: Function, problem: Problem) -> Callable[..., Any]:
    """A compiled function is pure, so it returns what it updates."""
    import mlx.core as mx

    if not problem.mutated:
        pure: Callable[..., Any] = mx.compile(function.call)
        return pure
    order = arguments(range(len(problem.inputs)), [replace(s, value=-1) for s in function.scalars])
    places = [order.index(index) for index in problem.mutated]

    def returning(*given: Any) -> Any:
        copies = [mx.array(x) if place in places else x for place, x in enumerate(given)]
        return function.call(*copies), [copies[place] for place in places]

    pure = mx.compile(returning)

    def updating(*given: Any) -> Any:
        outputs, updated = pure(*given)
        for place, array in zip(places, updated, strict=True):
            given[place][...] = array
        return outputs

    return updating


KIND = Kind(load, needs=("mlx",), differentiates=True)
COMPILED_KIND = replace(KIND, load=partial(load, compiled=True))
