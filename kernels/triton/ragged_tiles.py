"""Share ragged rows evenly among programs, from offsets that only the GPU reads.

A row's position is its offset plus ROW_COST for each row before it, so that empty rows count as
work too. A tile is a fixed stretch of positions. It owns the rows that start in it, but a long row
is cut into one part for each tile that starts in that row.

Offsets are clamped as they are read, so that even invalid ones cause no access outside a tensor.
"""

from typing import NamedTuple

import triton
import triton.language as tl

ROW_COST = tl.constexpr(32)
RECORD = tl.constexpr(7)  # 32-bit words that a tile saves about its part of a long row


class Layout(NamedTuple):
    offsets: tl.tensor
    rows: tl.tensor
    elements: tl.tensor
    tile_bits: tl.tensor  # a tile has 2 ** tile_bits positions
    longest: tl.tensor  # a row of more elements counts as long; at least a tile's size


class Part(NamedTuple):
    """A tile's part of a long row."""

    row_length: tl.tensor  # saved as 0 by a tile that has no part
    start: tl.tensor
    end: tl.tensor
    first_tile: tl.tensor  # the first and the last of the tiles that share the row
    last_tile: tl.tensor


@triton.jit
def offset(layout, index):
    """offsets[index], clamped to 0..elements. An index past the end reads the last offset."""
    found = tl.load(layout.offsets + tl.minimum(index, layout.rows))
    return tl.minimum(tl.maximum(found, 0), layout.elements)


@triton.jit
def bounds(layout, row):
    start = offset(layout, row)
    return start, tl.maximum(offset(layout, row + 1), start)


@triton.jit
def tile_of(layout, row, start):
    """The tile that owns a row."""
    return ((row.to(tl.int64) * ROW_COST + start) >> layout.tile_bits).to(tl.int32)


@triton.jit
def rows_before(layout, tile, probes: tl.constexpr, stride):
    """How many rows start before a tile. It probes rows `stride` apart, and then ever closer."""
    count = tl.full((), 0, tl.int32)
    while stride > 0:
        row = count + (tl.arange(0, probes) + 1).to(tl.int64) * stride - 1
        before = (row < layout.rows) & (tile_of(layout, row, offset(layout, row)) < tile)
        count += tl.sum(before.to(tl.int32)) * stride
        stride //= probes
    return count


@triton.jit
def has_part(layout, tile, row):
    start, end = bounds(layout, row)
    within = (tile_of(layout, row, start) < tile) & (tile <= tile_of(layout, row + 1, end))
    return within & (end - start > layout.longest)


@triton.jit
def part_of(layout, tile, row):
    """A tile's part of a long row, which is divided evenly among its tiles."""
    start, end = bounds(layout, row)
    first, last = tile_of(layout, row, start) + 1, tile_of(layout, row + 1, end)
    size = ((end - start) // (last - first + 1) + 1).to(tl.int64)
    part_start = tl.minimum(start + (tile - first) * size, end)
    part_end = tl.minimum(part_start + size, end)
    return Part(end - start, part_start.to(tl.int32), part_end.to(tl.int32), first, last)


@triton.jit
def save_part(parts_ptr, tiles, tile, part, a, b):
    """Save a Part's fields and its statistics a and b, in RECORD arrays indexed by tile."""
    for i in tl.static_range(len(part)):
        tl.store(parts_ptr + i * tiles + tile, part[i])
    a_ptr, b_ptr = statistics_in(parts_ptr, tiles)
    lane = tl.arange(0, a.shape[0])[:, None]
    tl.store(a_ptr + tile + lane, a, lane == 0)
    tl.store(b_ptr + tile + lane, b, lane == 0)


@triton.jit
def saved_part(parts_ptr, tiles, tile):
    fields = ()
    for i in tl.static_range(RECORD - 2):
        fields += (tl.load(parts_ptr + i * tiles + tile),)
    return Part(fields[0], fields[1], fields[2], fields[3], fields[4])


@triton.jit
def statistics_in(parts_ptr, tiles):
    a_ptr = parts_ptr.to(tl.pointer_type(tl.float32)) + (RECORD - 2) * tiles
    return a_ptr, a_ptr + tiles
