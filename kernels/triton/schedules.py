"""How many threads a row gets, and where it waits between passes: by its shape and type alone.

A reduction must see a whole row before it writes any of it, and runs at the speed of a copy only
if the row comes from device memory once. The rules are sized for a multiprocessor with 64 Ki
registers and an L1 cache of about the same size.
"""

from functools import cache
from typing import NamedTuple

from gpus import Gpu
from triton import next_power_of_2

VECTOR_BYTES = 16
WARP = 32
FLOATS_A_THREAD = 32  # what a thread holds while several programs still share a multiprocessor
REGISTERS = 64  # the most that lets 1024 threads share a multiprocessor
PART = 256  # lanes in a part of a row: while one waits for its cluster, three others can load
WIDEST_PROGRAM = 1024
CAUSAL_TILE = 4096  # elements, of which a thread takes two vectors
LONG_ROW_BYTES = 128 * 1024  # past this, two rows to a multiprocessor overflow its cache


class Rows(NamedTuple):
    """All that a schedule depends on."""

    count: int  # rounded up to a power of two, so that few counts cost a compile
    width: int
    exact: bool  # otherwise the rows have any width up to that
    itemsize: int
    ragged: bool  # the width or the input's stride is not whole vectors
    in_step: bool  # the input's rows are aligned as the output's are
    vectorized: bool  # their bodies move in vectors
    grain: int  # above 1, rows too short to peel start and end on multiples of so many elements
    gpu: Gpu


class Schedule(NamedTuple):
    warps: int
    lanes: int  # in a row. Each takes one vector of every tile
    block: int  # lanes in a program
    packed: bool = False  # tiles wait in their own type, and each pass widens them again
    ahead: int = 1  # how many tiles early the weights are asked for
    registers: int | None = None  # a thread's limit
    alignment: int = 8  # a peeled body starts on a multiple of at most so many vectors
    looped: bool = False  # the row does not wait in registers, and each pass reads it again
    kept: int = 0  # but for so many vectors a thread
    unroll: int = 1
    grain: int = 1  # a row that is not vectorized moves in accesses of so many elements


def _vectors(rows: Rows) -> int:
    # Rounding down keeps a row just past a power of two from doubling its lanes.
    return rows.width * rows.itemsize // VECTOR_BYTES


def _lanes(rows: Rows, depth: int, least: int = 1) -> int:
    """Enough that each takes about `depth` vectors of a row, or fewer."""
    if not rows.vectorized and rows.itemsize == 2:
        depth = min(depth, FLOATS_A_THREAD // 8)  # each element takes a register
    if rows.ragged or not rows.vectorized:
        least = max(least, min(8, -(-rows.width // 5)))  # fewer would scatter narrow accesses
    return next_power_of_2(max(1, least, _vectors(rows) // depth))


def _short_row_lanes(rows: Rows) -> int:
    """Up to 16 lanes, a row gets one for each vector, so that a warp's accesses have no gaps."""
    return min(16, (2 * _vectors(rows) + 2) // 3)


def fills_a_warp(width: int, itemsize: int) -> bool:
    """Whether a row is float32, and has over four elements for each thread of a warp."""
    return itemsize == 4 and width > 4 * WARP


def _in_grains(rows: Rows) -> Schedule:
    """Short rows and their weights, in accesses of 4 or 8 bytes. A lane takes up to three.

    One lane alone would write a small part of each 32-byte sector at a time.
    """
    grains = rows.width // rows.grain
    lanes = next_power_of_2(max(1, min(2, grains), -(-grains // 3)))
    return Schedule(4, lanes, 4 * WARP, ahead=4, grain=rows.grain)


@cache
def holding(rows: Rows, inputs: int = 1, weights: int = 0) -> Schedule:
    """Rows of so many inputs wait in registers: several in a program, or one in several."""
    if rows.grain > 1 and weights and inputs == 1:
        return _in_grains(rows)
    gpu = rows.gpu
    is_masked_by_warps = weights and not rows.vectorized and fills_a_warp(rows.width, rows.itemsize)
    lanes = _lanes(rows, 4, WARP if is_masked_by_warps else _short_row_lanes(rows))
    if lanes > PART:
        lanes = _lanes(rows, 8 // inputs)
    # Few rows are spread further, while multiprocessors would stand idle.
    spread = min(_lanes(rows, 2), max(PART * gpu.cluster, 2 * PART))
    while lanes < spread and rows.count * lanes < PART * gpu.multiprocessors:
        lanes *= 2
    vectors, load = _vectors(rows), rows.count * lanes / gpu.multiprocessors  # threads on each
    packed = rows.vectorized and inputs * vectors > 4 * lanes + 1
    # Where registers are to spare, the weights are loaded along with the row. Long rows with
    # shifted weights and biases have none at all.
    roomy = load <= (PART if packed else 2 * PART)
    crowded = packed and rows.ragged and weights > 1 and not roomy

    block = min(lanes, 2 * PART if crowded else PART)
    if lanes < 4 * WARP:
        block = 8 * WARP if lanes < WARP and not roomy else 4 * WARP
    elif lanes <= WIDEST_PROGRAM * gpu.cluster:
        block = max(block, lanes // gpu.cluster)
    limited = block > PART or (rows.vectorized and vectors > 2 * lanes and not roomy)
    return Schedule(
        block // WARP,
        lanes,
        block,
        packed=packed,
        ahead=0 if crowded else 4 if roomy and not (packed and limited) else 1,
        registers=REGISTERS if limited else 2 * REGISTERS if packed else None,
    )


@cache
def accumulating(rows: Rows) -> Schedule:
    """A thread holds two rows of two inputs, its weights and their gradients: so few columns."""
    vectors, cluster = _vectors(rows), rows.gpu.cluster
    narrow = not rows.vectorized and rows.itemsize == 2  # each element takes a register
    lanes = _lanes(rows, 1 if narrow else 2, _short_row_lanes(rows) if rows.ragged else 1)
    block = max(WARP, min(lanes, PART if 2 * lanes <= PART * cluster else 2 * PART))
    # Adding up shares across warps is slow, so only rows that differ in their heads get several.
    if lanes < WARP and rows.ragged:
        block = 4 * WARP
    # The register limits let 3, 6, 5 and 4 programs of four warps share a multiprocessor.
    thin = 2 * vectors <= 3 * lanes and PART <= lanes <= PART * max(1, cluster // 2)
    if rows.vectorized and thin:
        # Two tiles would be a quarter empty or more, so half the lanes take three.
        return Schedule(4, lanes // 2, 4 * WARP, packed=True, registers=168, alignment=1)
    if rows.vectorized and rows.ragged and WARP > lanes >= max(16, vectors):
        # One tile puts little in flight.
        return Schedule(4, lanes, 4 * WARP, packed=True, registers=80, alignment=1)
    return Schedule(block // WARP, lanes, block, registers=96 if narrow else 128, alignment=1)


def _one_row(warps: int, **fields: int | None) -> Schedule:
    return Schedule(warps, warps * WARP, warps * WARP, **fields)


def _warps_to_hold(rows: Rows, least: int) -> int:
    """Enough to hold the row in float32, and `least` if each thread still gets a vector."""
    needed = rows.width // WARP // FLOATS_A_THREAD
    useful = -(-rows.width * rows.itemsize // (WARP * VECTOR_BYTES))
    return next_power_of_2(max(1, needed, min(least, useful)))


@cache
def whole(rows: Rows) -> Schedule:
    """One program to a row, however long."""
    warps = _warps_to_hold(rows, 4)
    if warps <= 16:
        return _one_row(warps)
    loops = {"looped": True}
    if rows.vectorized:  # element loads take a register each, and leave none for keeping tiles
        loops |= {"packed": True, "kept": 8, "registers": REGISTERS}
    if rows.width * rows.itemsize <= LONG_ROW_BYTES:
        return _one_row(16, unroll=2, **loops)
    return Schedule(32, 64 * WARP, 64 * WARP, **loops)


@cache
def causal(rows: Rows) -> Schedule:
    """Much of a wide row is hidden, so registers set aside for all of it would lie idle."""
    warps = _warps_to_hold(rows, 1)
    if warps == 1:
        return holding(rows)
    if warps <= 8:
        return _one_row(warps)
    if rows.width * rows.itemsize <= LONG_ROW_BYTES:
        lanes = CAUSAL_TILE * rows.itemsize // VECTOR_BYTES
        return Schedule(lanes // (2 * WARP), lanes, lanes, looped=True)
    return _one_row(32, looped=True)


def is_mostly_hidden(count: int, rows: Rows) -> bool:
    """Whether causal rows are wide, and too few for any to see more than a third of itself."""
    return 3 * count <= rows.width and causal(rows).looped


# Sized for the short visible part of a wide row, and not for the row.
MOSTLY_HIDDEN = _one_row(4, looped=True)


@cache
def tiled(rows: Rows) -> Schedule:
    """With no reduction, each tile is a program of its own."""
    lanes = min(_lanes(rows, 1), WARP * min(8, _warps_to_hold(rows, 4)))
    block = max(lanes, 4 * WARP)
    return Schedule(block // WARP, lanes, block)
