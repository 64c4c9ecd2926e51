"""Inputs that a problem's own function draws, and hard inputs of the same structure."""

from collections.abc import Callable, Sequence
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.model.arrays import beside, is_array
from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Problem


def free_input(problem: Problem) -> int | None:
    """The input that hard classes edit: the first of floats that comes from no file."""
    fit = (is_float(x.dtype) and x.size and x.source.kind != "file" for x in problem.inputs)
    return next((place for place, fits in enumerate(fit) if fits), None)


def tensors_of(given: Sequence[Any]) -> dict[int, Array]:
    """Among a call's arguments, by their places among the tensors."""
    return dict(enumerate(filter(is_array, given)))


def with_hard_draw(draw: Callable[[], Sequence[Any]], values: Array) -> dict[int, Array]:
    """`values` takes the place of the first random tensor of its shape that `draw` asks for.

    All that `draw` then does to it stays, so a triangular matrix is still triangular.
    """
    import torch

    waiting = [values]

    class Substitute(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
        ) -> Any:
            made = func(*args, **(kwargs or {}))
            if waiting and func in (torch.rand, torch.randn) and made.shape == values.shape:
                made.copy_(beside(made, waiting.pop()))
            return made

    with Substitute():
        given = draw()
    if waiting:
        raise InputError("no input is drawn by torch.rand or torch.randn")
    return tensors_of(given)
