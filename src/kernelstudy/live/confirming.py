"""Let the CPU confirm a reference's float64 on a GPU, on as much of the arguments as is cheap.

This imports torch.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelstudy.model.arrays import is_near, moved_to, size_of
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured import of_torch
from kernelstudy.oracle.measured.call import Call

_FEW_ELEMENTS = 1 << 18  # that are left of an argument which is cut
_MOST_ELEMENTS, _MOST_UNCUT = 1 << 25, 1 << 22  # of all arguments together
_SAME = 1e-6  # of a result's norm, which is far above the rounding of float64


def is_confirmed(function: Callable[..., Any], call: Call, device: str) -> bool | None:
    """Whether both give the same results. None if the CPU can run it on no part of the arguments.

    The CPU goes first, since an index out of range raises there, and ends a GPU's context.
    """
    for part in _parts(call.arguments):
        try:
            here = of_torch.exact(function, Call([moved_to(x, "cpu") for x in part], call.mutated))
        except Exception:
            continue
        there = of_torch.exact(function, Call(part, call.mutated), device)
        pairs = zip(here, there, strict=True)
        return all(is_near(own, moved_to(other, "cpu"), _SAME) for own, other in pairs)
    return None


def _parts(arguments: Sequence[Array]) -> Iterator[list[Array]]:
    """Leading rows of the largest argument: with those of others of its length, and then alone."""
    place = max(range(len(arguments)), key=lambda at: size_of(arguments[at]))
    largest, rows, size = arguments[place], list[slice](), size_of(arguments[place])
    for length in largest.shape[:-1]:
        if size > _FEW_ELEMENTS:
            size //= length
            rows.append(slice(kept := max(1, min(length, _FEW_ELEMENTS // size))))
            size *= kept
    if largest.ndim == 1:
        rows.append(slice(_FEW_ELEMENTS))
    alike = [
        at for at, x in enumerate(arguments) if x.shape[: len(rows)] == largest.shape[: len(rows)]
    ]
    of_its_rank = [at for at in alike if arguments[at].ndim == largest.ndim]
    for cut in dict.fromkeys(map(tuple, (alike, of_its_rank, [place]))):
        part = [x[tuple(rows)] if at in cut else x for at, x in enumerate(arguments)]
        if sum(map(size_of, part)) <= _MOST_ELEMENTS:
            yield part
    if sum(map(size_of, arguments)) <= _MOST_UNCUT:  # for a function that knows its shapes
        yield list(arguments)
