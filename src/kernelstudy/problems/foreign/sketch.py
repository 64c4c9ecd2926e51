"""Look at a KernelBench problem without making its values, which may take many gigabytes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.tensors import Tensor


@dataclass(frozen=True)
class Sketch:
    """A problem's inputs and outputs as meta tensors. A list is empty if it needs real values."""

    given: list[Any]
    # For each input, its `Tensor` if it is a plain random draw, which seeded values can replace.
    draws: list[Tensor | None]
    outputs: list[Any]

    @property
    def is_seedable(self) -> bool:
        """Whether every input tensor is a plain random draw, so seeded values can replace them.

        If any input is computed, no input is replaced, since it may depend on the random ones.
        """
        count = sum(hasattr(x, "shape") for x in self.given)
        return 0 < count == sum(map(bool, self.draws))


def sketch_of(draw: Callable[[], list[Any]], model: Callable[[], Any]) -> Sketch:
    import torch

    drawn: dict[int, tuple[Any, Tensor]] = {}  # by id(); holding each tensor keeps its id unique

    def note_draw(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        if function in (torch.rand, torch.randn):
            drawn[id(made)] = made, _floats(made, is_normal=function is torch.randn)
        elif function is torch.randint and not kwargs.keys() & {"low", "high", "size"}:
            low, high, _ = (0, *args)[-3:]
            if not made.is_floating_point():
                drawn[id(made)] = made, _integers(made, low, high)
        elif function in (torch.Tensor.to, torch.Tensor.bool) and (was := own_draw(args[0])):
            if made.is_floating_point() and was.dtype is None:
                drawn[id(made)] = made, was
            elif made.dtype == torch.bool and (was.low, was.high) == (0, 2):
                drawn[id(made)] = made, _integers(made, 0, 2)
        return made

    def own_draw(x: Any) -> Tensor | None:
        """The declaration of `x`, if it is a random draw that nothing has changed in place."""
        is_plain = id(x) in drawn and torch_private.is_unwritten(x)
        return drawn[id(x)][1] if is_plain else None

    given, draws, outputs = list[Any](), list[Tensor | None](), list[Any]()
    with suppress(Exception), torch.device("meta"), torch.no_grad():
        with intercepting(note_draw):
            given = draw()
        found = list(map(own_draw, given))
        # A tensor that is passed twice cannot be replaced by two independent draws.
        draws = [x if sum(x is other for other in found) == 1 else None for x in found]
        outputs = Call(()).results(model(), given)
    return Sketch(given, draws, outputs)


def _floats(like: Any, is_normal: bool) -> Tensor:
    shape = tuple(like.shape)
    return Tensor(shape) if is_normal else Tensor(shape, low=0, high=1)


def _integers(like: Any, low: int, high: int) -> Tensor:
    return Tensor(tuple(like.shape), dtype_of(like), low=low, high=high)
