"""Make different values for an input that the user gave, which cannot be drawn again.

The new values are the input's own, in other positions. A kernel may rely on the original order, so
the new values are never timed. They only show whether an answer changes with its inputs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelstudy.method.seeded import draw
from kernelstudy.model.arrays import in_float64, namespace, pieces
from kernelstudy.model.dtypes import Array, bits, dtype_of, is_float
from kernelstudy.model.problem import Shape

_FEW_ROWS = 3
_MOST_GROUPS = 16


def movable(given: Mapping[int, Array], others_change: bool) -> list[int]:
    """The positions of the inputs to rearrange: the floats that are neither constant nor masks.

    If there are none, and no other input changes, unsorted integers and masks are used. Sorted ones
    are the last resort, since they may be offsets. An arithmetic sequence, such as 0, 1, 2, is
    never rearranged: a kernel may assume it.
    """
    ends = {at: _ends(x) for at, x in given.items() if len(x)}
    varied = {
        at: given[at] for at, (low, high) in ends.items() if -math.inf < low < high < math.inf
    }
    data = [at for at, x in varied.items() if is_float(dtype_of(x)) and not _is_mask(x, *ends[at])]
    if data or others_change:
        return data
    unsorted = [at for at, x in varied.items() if not _is_sorted(x)]
    return unsorted or [at for at, x in varied.items() if not _only_counts(x)]


def in_groups(places: Sequence[int]) -> list[Sequence[int]]:
    """Split the inputs into at most 16 groups, each of which is rearranged in one call.

    Each call copies and compares every tensor, and an optimizer's step may have a thousand.
    """
    return [places[first::_MOST_GROUPS] for first in range(min(len(places), _MOST_GROUPS))]


def rearranged(flat: Array, shape: Shape, turn: int) -> Array:
    """Rearrange an input's rows. `turn` numbers the attempt, and seeds the shift.

    An even `turn` rotates the rows. An odd one takes half of the rows twice each, which changes
    their sum too. Sorted values always get the second form, so that they stay sorted.
    """
    count = shape[0] if shape and shape[0] > _FEW_ROWS else len(flat)
    shift = 1 + draw(count // 2, "rearranged", turn)
    places = namespace(flat).arange(count, device=flat.device)
    order = shift + places // 2 if turn % 2 or _is_sorted(flat) else (shift + places) % count
    moved: Array = bits(flat).reshape(count, -1)[order].reshape(-1).view(flat.dtype)
    return moved


def _numbers(flat: Array, overlap: int = 0) -> Iterator[Array]:
    """Yield the values in pieces, as float64, since torch cannot compare in every dtype."""
    return (in_float64(flat[at.start : at.stop + overlap]) for at in pieces(flat))


def _ends(flat: Array) -> tuple[float, float]:
    """The least and the largest value. Both are NaN if any value is."""
    ends = np.array([(float(part.min()), float(part.max())) for part in _numbers(flat)])
    return ends.min(), ends.max()


def _is_mask(flat: Array, low: float, high: float) -> bool:
    """Whether the input has only two values, as a causal mask does, which a kernel may assume."""
    return all(((part == low) | (part == high)).all() for part in _numbers(flat))


def _is_sorted(flat: Array) -> bool:
    rises = all((part[1:] >= part[:-1]).all() for part in _numbers(flat, 1))
    return rises or all((part[1:] <= part[:-1]).all() for part in _numbers(flat, 1))


def _only_counts(flat: Array) -> bool:
    return not any(namespace(flat).diff(part, n=2).any() for part in _numbers(flat, 2))
