"""`baseline: mlx`, MLX's own operators, and `baseline: mlx-compile`, the same under mx.compile."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from kernelstudy.model.problem import Problem, arguments
from kernelstudy.model.records import Build
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip

# The two ways (*forms*) to write an operator in MLX, each with its key in `Operator.forms`.
_FORMS = {"library": "mlx", "written_out": "mlx_written_out"}


def build(task: Task) -> Build:
    """List the ways to write the operator in MLX, without compiling. The fastest is kept."""
    if _FORMS["written_out"] not in task.operator.forms:
        return Build()
    return Build(form="library", others=(Build(form="written_out"),))


def load(task: Task, made: Build, compiled: bool = False) -> Function:
    import mlx.core as mx

    if task.device == "cuda" and not mx.cuda.is_available():
        raise Skip("mlx[cuda] is not installed")
    problem = task.problem
    form = task.operator.form(_FORMS[made.form or "library"])(mx, problem.dims, problem.dtype)
    function = for_its_pass(Function(form, "mlx", scalars=problem.scalars), problem)
    if compiled and function.staged:
        raise Skip("mx.compile takes a backward pass only with its forward pass: use `both`")
    return replace(function, call=_compiled(function, problem)) if compiled else function


def _compiled(function: Function, problem: Problem) -> Callable[..., Any]:
    """Apply mx.compile, which needs a pure function: mutated inputs are returned, then copied."""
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


KIND = Kind(load, build, needs=("mlx",), differentiates=True)
COMPILED_KIND = replace(KIND, load=partial(load, compiled=True))
