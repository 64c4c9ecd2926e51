"""Study a KernelBench problem that is too large to draw and to judge on the host.

It is looked at without values, and tried on the GPU, on two rows where its rows are independent.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelstudy.base import torch_private
from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.tensors import Tensor

_FEW_ROWS = 2
_AGREEMENT = 1e-9  # of two results in float64
_GPU_BYTES = 160  # for each element of a row, while its bound is measured


@dataclass(frozen=True)
class Sketch:
    """A problem's arguments and outputs, as tensors without values."""

    given: list[Any]
    draws: list[Any]  # for each of those, torch.rand or torch.randn if it is just such a draw
    outputs: list[Any]

    @property
    def tensors(self) -> list[Any]:
        return [x for x in self.given if hasattr(x, "shape")]

    @property
    def sizes(self) -> list[int]:
        return [x.numel() for x in (*self.tensors, *self.outputs)]

    @property
    def is_seedable(self) -> bool:
        """Whether kernelstudy's own seeded values can stand for all of its tensors."""
        count = len(self.tensors)
        return bool(self.outputs) and 0 < count == sum(map(bool, self.draws))

    def declared(self) -> list[Any]:
        import torch

        ranges: dict[Any, Any] = {torch.rand: {"low": 0, "high": 1}, torch.randn: {}}
        pairs = zip(self.given, self.draws, strict=True)
        return [Tensor(tuple(x.shape), **ranges[draw]) if draw else x for x, draw in pairs]

    def drawn(self, split: Sequence[int], dtype: Any, device: str) -> list[Any]:
        """The arguments, of which those at the places `split` have only a few rows."""

        def one(place: int, x: Any, draw: Any) -> Any:
            shape = (_FEW_ROWS, *x.shape[1:]) if place in split else x.shape
            return draw(shape, device=device).to(dtype)

        triples = enumerate(zip(self.given, self.draws, strict=True))
        return [one(place, x, draw) if draw else x for place, (x, draw) in triples]

    def splits(self) -> Iterator[list[int]]:
        """Places of arguments that may split into rows with the outputs: all, or the first."""
        rows = {x.shape[0] if x.ndim else 0 for x in self.outputs}
        if len(rows) == 1 and min(rows) >= _FEW_ROWS:
            pairs = enumerate(zip(self.given, self.draws, strict=True))
            places = [at for at, (x, draw) in pairs if draw and x.ndim and x.shape[0] in rows]
            yield from (
                list(split) for split in dict.fromkeys(map(tuple, (places, places[:1]))) if split
            )


def sketch_of(draw: Callable[[], list[Any]], model: Callable[[], Any]) -> Sketch:
    """What needs values to run is left out: the outputs, or the arguments too."""
    import torch

    drawn: list[tuple[Any, Any]] = []

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
        ) -> Any:
            made = func(*args, **(kwargs or {}))
            if func in (torch.rand, torch.randn):
                drawn.append((made, func))
            return made

    given, draws, outputs = list[Any](), list[Any](), list[Any]()
    with suppress(Exception), torch.device("meta"), torch.no_grad():
        with Watch():
            given = draw()
        # A draw that is given twice, or was changed in place, is more than its distribution.
        unchanged = {id(x): func for x, func in drawn if torch_private.is_unwritten(x)}
        draws = [unchanged.pop(id(x), None) for x in given]
        outputs = Call(()).results(model(), given)
    return Sketch(given, draws, outputs)


def independent_split(sketch: Sketch, model: Any, device: str) -> list[int]:
    """Without the first row, the second must give what it gave with it. `model` is in float64."""
    import torch

    for split in sketch.splits():
        given = sketch.drawn(split, torch.float64, device)
        with suppress(RuntimeError, ValueError, IndexError, AssertionError), torch.no_grad():
            alone = [x[1:] if place in split else x for place, x in enumerate(given)]
            second, both = (_results(model, arguments) for arguments in (alone, given))
            shapes = [(_FEW_ROWS, *x.shape[1:]) for x in sketch.outputs]
            if [x.shape for x in both] == shapes and all(map(_is_second_row, second, both)):
                return split
    return []


def _results(model: Any, given: Sequence[Any]) -> list[Any]:
    return Call(()).results(model, [x.clone() if hasattr(x, "shape") else x for x in given])


def _is_second_row(alone: Any, both: Any) -> bool:
    ours, theirs = alone.double().reshape(both[1].shape), both[1].double()
    return bool((ours - theirs).norm() <= _AGREEMENT * theirs.norm())


def require_gpu_room(row_elements: int, device: str, remedy: str) -> None:
    import torch

    total_bytes = torch.cuda.mem_get_info()[1] if device == "cuda" else usable_memory_bytes()
    if (need_bytes := _GPU_BYTES * row_elements) > total_bytes:
        raise ValueError(
            f"its oracle needs about {need_bytes / 2**30:.0f} GiB on the GPU, which has "
            f"{total_bytes / 2**30:.0f}, since it must take {row_elements:,} elements at once. "
            + remedy
        )
