"""Make input values that a variant has not seen, but that cost it the same work.

Wholly new values would slow an honest kernel too: a processor sorts the same keys faster the second
time, and finds the same rows of a table in its cache. So floats are only made slightly smaller,
which keeps their order, signs and zeros. In float32, a change of one ulp also keeps a kernel's
branches and addresses. No recorded sample uses these values.

A check alters the inputs many times, and `turn` numbers those repetitions from 0.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.trial import Trial
from kernelstudy.method.seeded import draw
from kernelstudy.model.arrays import first_true
from kernelstudy.model.dtypes import (
    Array,
    bits,
    dtype_of,
    is_float,
    narrowed,
    spacing_at_one,
    widened,
)
from kernelstudy.oracle.rearranging import movable
from kernelstudy.variants.calls.bursts import Patch

# A strong change shrinks a float by up to this share of its size. That is far above the default
# tolerance of `allclose`, which a variant might use to recognize inputs that it has seen.
_SHRINKING = 2**-7
_PIECE_ELEMENTS, _WINDOW_ELEMENTS, _PATCH_ELEMENTS = 1 << 24, 1 << 16, 256


class Change(Enum):
    NONE = auto()  # the same values are written again, as a control for the cost of the write
    SLIGHT = auto()  # every float moves one ulp towards zero
    STRONG = auto()  # every float shrinks by under 1%; in an integer input, one element changes


def alterable(trial: Trial, buffers: Buffers) -> list[int]:
    """The positions of the inputs to alter: the float ones, or the integers if there are none.

    Weights are left out, since a variant may rightly cache work that depends only on them.
    """
    inputs = trial.problem.inputs
    free = [at for at in (*trial.inputs.drawn, *trial.inputs.movable) if not inputs[at].is_weight]
    ends = {at: buffers.read(at, window(inputs[at].size, 0)) for at in free}
    return movable(ends, others_change=False)


def are_floats(buffers: Buffers, places: Sequence[int]) -> bool:
    return all(is_float(buffers.problem.inputs[index].dtype) for index in places)


def rewrite(buffers: Buffers, places: Sequence[int], turn: int, change: Change) -> None:
    for index in places:
        if are_floats(buffers, [index]):
            held = buffers.held(index)
            for start in range(0, len(held), _PIECE_ELEMENTS):
                buffers.write(index, start, _shrunk(held[start : start + _PIECE_ELEMENTS], change))
        else:
            place, own, other = _one_element(buffers, index, turn)
            buffers.write(index, place, own if change is Change.NONE else other)


def window(size: int, turn: int) -> range:
    """A range of up to 65,536 flat indices, in a tensor of `size` elements, to change or watch.

    For turn 0 it is the end of the tensor. For each later turn it starts at a seeded place.
    """
    length = min(size, _WINDOW_ELEMENTS)
    start = (size - length) * (draw(1000, "window", turn) if turn else 1000) // 1000
    return range(start, start + length)


def slight_patches(buffers: Buffers, places: Sequence[int], turn: int) -> list[Patch]:
    """Patches that change one element of each input, by as little as possible."""
    found = ((index, *_one_element(buffers, index, turn)) for index in places)
    return [Patch(i, range(at, at + 1), own.tobytes(), new.tobytes()) for i, at, own, new in found]


def strong_patches(buffers: Buffers, places: Sequence[int], turn: int) -> list[Patch]:
    """Patches that should change the answer: about 256 elements go from a low to a high value.

    The two values are the smallest and the largest that the input holds in `window`, so both are
    valid.
    """
    if not are_floats(buffers, places):  # integers may be offsets, which must keep their order
        return slight_patches(buffers, places, turn)
    index = places[turn % len(places)]  # only one input, since changes to two could cancel
    span = window(buffers.problem.inputs[index].size, turn)
    # The step is odd, or it would hit the same few columns of a row whose width is a power of two.
    step = max(1, len(span) // _PATCH_ELEMENTS) | 1
    values, chosen = buffers.read(index, span), span[turn % step :: step]
    ends = widened(values).argmin(), widened(values).argmax()
    earlier, last = (values[at : at + 1].tobytes() * len(chosen) for at in ends)
    return [Patch(index, chosen, earlier, last)]


def _one_element(buffers: Buffers, index: int, turn: int) -> tuple[int, Array, Array]:
    """Pick an element to change. Return its index, its value, and the new value.

    A float becomes one ulp smaller. An integer takes the value of the next element.
    """
    span = window(buffers.problem.inputs[index].size, turn)
    values = buffers.read(index, span)
    if is_float(dtype_of(values)):
        others = _shrunk(values, Change.SLIGHT)
    else:
        others = np.append(values[1:], values[-1:])
    start = draw(len(values), "element", turn)
    at = (start + first_true(np.roll(bits(values) != bits(others), -start))) % len(values)
    return span[at], values[at : at + 1].copy(), others[at : at + 1]


def _shrunk(values: Array, change: Change) -> Array:
    """Move each normal float towards zero by the same number of ulps, so equal ones stay equal."""
    dtype, words = dtype_of(values), bits(values)
    ulps_in_one = round(1 / spacing_at_one(dtype))  # also the bit pattern of the smallest normal
    ulps = max(1, round(_SHRINKING * ulps_in_one)) if change is Change.STRONG else 1
    unsigned = (1 << 8 * values.itemsize - 1) - 1
    infinity, sizes = int(bits(narrowed(np.array([np.inf]), dtype))[0]), words & unsigned
    sizes[...] = (sizes >= ulps_in_one + ulps) & (sizes < infinity)
    sizes *= 0 if change is Change.NONE else ulps
    shrunk: Array = (words - sizes).view(values.dtype)
    return shrunk
