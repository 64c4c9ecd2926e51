"""How many threads a row gets, and where it waits between passes: by its shape and type alone.

A reduction must see a whole row before it writes any of it, and runs at the speed of a copy only
if the row comes from device memory once. The rules are sized for a multiprocessor with 64 Ki
registers and an L1 cache of about the same size.
"""

from functools import cache
from typing import NamedTuple

from triton import next_power_of_2

VECTOR_BYTES = 16
WARP = 32
FLOATS_A_THREAD = 32  # what a thread holds while several programs still share a multiprocessor
LONG_ROW_BYTES = 128 * 1024  # past this, two rows to a multiprocessor overflow its cache


class Schedule(NamedTuple):
    warps: int
    tile: int  # elements
    held: bool  # the whole row stays in registers, in float32
    kept: int = 0  # otherwise: the vectors that a thread keeps packed in registers, to read once
    unroll: int = 1


def _one_vector_each(warps: int, itemsize: int) -> int:
    return warps * WARP * VECTOR_BYTES // itemsize


def _warps_to_hold(width: int, itemsize: int, least: int) -> int:
    """Enough to hold the row, and `least` if each of their threads still gets a vector."""
    # Rounding down keeps a row just past a power of two from doubling its threads.
    needed = width // WARP // FLOATS_A_THREAD
    useful = -(-width // _one_vector_each(1, itemsize))
    return next_power_of_2(max(1, needed, min(least, useful)))


@cache
def reducing(width: int, itemsize: int, least_warps: int) -> Schedule:
    """More warps put more loads in flight, but each repeats the reductions: hence `least_warps`."""
    warps = _warps_to_hold(width, itemsize, least_warps)
    if warps <= 16:
        return Schedule(warps, _one_vector_each(warps, itemsize), held=True)
    if width * itemsize <= LONG_ROW_BYTES:
        return Schedule(16, _one_vector_each(16, itemsize), held=False, kept=8, unroll=2)
    return Schedule(32, 2 * _one_vector_each(32, itemsize), held=False, kept=8)


@cache
def causal(width: int, itemsize: int) -> Schedule:
    """Much of a wide row is hidden, so registers set aside for all of it would lie idle."""
    warps = _warps_to_hold(width, itemsize, 1)
    if warps <= 8:
        return Schedule(warps, _one_vector_each(warps, itemsize), held=True)
    if width * itemsize <= LONG_ROW_BYTES:
        return Schedule(16, _one_vector_each(16, itemsize), held=False, unroll=2)
    return Schedule(32, _one_vector_each(32, itemsize), held=False)


def is_mostly_hidden(rows: int, width: int, itemsize: int) -> bool:
    """Whether causal rows are wide, and too few for any to see more than a third of itself."""
    return 3 * rows <= width and not causal(width, itemsize).held


@cache
def mostly_hidden(itemsize: int) -> Schedule:
    """Sized for the short visible part of a wide row, and not for the row."""
    return Schedule(4, _one_vector_each(4, itemsize), held=False)


@cache
def tiled(width: int, itemsize: int) -> Schedule:
    """With no reduction, each tile is a program of its own."""
    warps = min(8, _warps_to_hold(width, itemsize, 4))
    return Schedule(warps, _one_vector_each(warps, itemsize), held=False)
