"""Choose, from shape and type alone, how many threads a row gets and whether registers hold it.

A reduction must see a whole row before it writes any of it, and runs at the speed of a copy only
if the row comes from device memory once. The rules are sized for a multiprocessor with 64 Ki
registers and an L1 cache of about the same size.

A lane takes one 16-byte vector of each tile of a row, and is usually one thread. Peeling moves a
row's unaligned head and tail element by element, so that its body can move in vectors.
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
CAUSAL_TILE = 4096  # elements in a tile of a looped causal row; a thread takes two vectors of it
LONG_ROW_BYTES = 128 * 1024  # past this, two rows to a multiprocessor overflow its cache


class Rows(NamedTuple):
    """All that a schedule depends on."""

    count: int  # rounded up to a power of two, so that few counts cost a compile
    width: int
    exact: bool  # if false, the rows have any width up to `width`
    itemsize: int
    ragged: bool  # the width or the input's stride is not whole vectors
    in_step: bool  # the input's rows are aligned as the output's are
    vectorized: bool  # their bodies move in vectors
    grain: int  # if above 1, the rows are too short to peel, but aligned to this many elements
    gpu: Gpu


class Schedule(NamedTuple):
    warps: int
    lanes: int  # lanes that share a row
    block: int  # lanes in a program
    # Registers hold the tiles in their own dtype, and each pass converts them to float32 again.
    packed: bool = False
    ahead: int = 1  # how many tiles early the weights are loaded
    registers: int | None = None  # the most that a thread may use
    alignment: int = 8  # a peeled body starts on a multiple of at most so many vectors
    looped: bool = False  # registers do not hold the row, so each pass reads it again
    kept: int = 0  # vectors of a looped row that each thread does keep in registers
    unroll: int = 1
    grain: int = 1  # a row that is not vectorized moves in accesses of so many elements


def _vectors(rows: Rows) -> int:
    # Rounding down keeps a row just past a power of two from doubling its lanes.
    return rows.width * rows.itemsize // VECTOR_BYTES


def _lanes(rows: Rows, depth: int, least: int = 1) -> int:
    """The lanes for a row: enough that each takes about `depth` vectors, or fewer."""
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
    """The schedule for short rows with weights, in accesses of 4 or 8 bytes, up to three a lane.

    A row gets at least two lanes if it can: one would write only a little of a sector at a time.
    """
    grains = rows.width // rows.grain
    lanes = next_power_of_2(max(1, min(2, grains), -(-grains // 3)))
    return Schedule(4, lanes, 4 * WARP, ahead=4, grain=rows.grain)


@cache
def holding(rows: Rows, inputs: int = 1, weights: int = 0) -> Schedule:
    """The schedule that holds a row of each of the `inputs` in registers.

    A program may take several rows, or several programs may share one.
    """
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
    # `load` is the number of threads on each multiprocessor.
    vectors, load = _vectors(rows), rows.count * lanes / gpu.multiprocessors
    packed = rows.vectorized and inputs * vectors > 4 * lanes + 1
    # Where registers are to spare, the weights are loaded along with the row. Long, ragged rows
    # with both weights and biases leave none, so their weights are not loaded early.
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
    """The schedule for a norm's backward pass, in which each thread takes few columns.

    A thread must hold two rows of two inputs, and also the weights and their gradients.
    """
    vectors, cluster = _vectors(rows), rows.gpu.cluster
    narrow = not rows.vectorized and rows.itemsize == 2  # each element takes a register
    lanes = _lanes(rows, 1 if narrow else 2, _short_row_lanes(rows) if rows.ragged else 1)
    block = max(WARP, min(lanes, PART if 2 * lanes <= PART * cluster else 2 * PART))
    # Adding up the weights' gradients across warps is slow, so short rows get a program of several
    # warps only if they are ragged.
    if lanes < WARP and rows.ragged:
        block = 4 * WARP
    # The register limits let 3, 6, 5 and 4 programs of four warps share a multiprocessor.
    thin = 2 * vectors <= 3 * lanes and PART <= lanes <= PART * max(1, cluster // 2)
    if rows.vectorized and thin:
        # Two tiles would be a quarter empty or more, so half the lanes take three.
        return Schedule(4, lanes // 2, 4 * WARP, packed=True, registers=168, alignment=1)
    if rows.vectorized and rows.ragged and WARP > lanes >= max(16, vectors):
        # A row of one tile has few loads in flight, so let more programs run at once.
        return Schedule(4, lanes, 4 * WARP, packed=True, registers=80, alignment=1)
    return Schedule(block // WARP, lanes, block, registers=96 if narrow else 128, alignment=1)


def _one_row(warps: int, **fields: int | None) -> Schedule:
    return Schedule(warps, warps * WARP, warps * WARP, **fields)


def _warps_to_hold(rows: Rows, least: int) -> int:
    """Enough warps to hold the row in float32, raised to `least` if each thread gets a vector."""
    needed = rows.width // WARP // FLOATS_A_THREAD
    useful = -(-rows.width * rows.itemsize // (WARP * VECTOR_BYTES))
    return next_power_of_2(max(1, needed, min(least, useful)))


@cache
def whole(rows: Rows) -> Schedule:
    """The schedule that keeps a row in one program, which loops if registers cannot hold it."""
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
    """The schedule for causal softmax.

    A wide row is read in loops: much of it is masked, so registers for all of it would lie idle.
    """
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


# The schedule for mostly hidden rows. It is sized for their short visible part.
MOSTLY_HIDDEN = _one_row(4, looped=True)


@cache
def tiled(rows: Rows) -> Schedule:
    """The schedule for a kernel with no reduction: each tile is a program of its own."""
    lanes = min(_lanes(rows, 1), WARP * min(8, _warps_to_hold(rows, 4)))
    block = max(lanes, 4 * WARP)
    return Schedule(block // WARP, lanes, block)
