"""The first launch of a pass over ragged rows. Each program is one warp, and takes one tile.

A tile is a fixed share of the work (ragged_tiles.py). The program writes the results of the rows
that start in its tile, as many at a time as its registers hold. Long rows are cut into parts: it
only saves the statistics of its tile's part, and ragged_long_rows.py writes the results.
"""

import triton
import triton.language as tl
from ragged_formulas import absorb, factors_of, no_statistics
from ragged_spans import (
    TINY_ROW,
    WARP,
    Tensors,
    body_places,
    edge_places,
    last_step,
    load,
    prefetch_later_steps,
    read_steps,
    span_of,
    store,
    tiny_places,
    write_steps,
)
from ragged_tiles import Layout, bounds, has_part, part_of, rows_before, save_part, tile_of
from triton.language.extra.cuda import gdc_launch_dependents


@triton.jit
def _rows_that_fit(layout, tile, row, plan: tl.constexpr):
    """How many of the tile's rows from `row` on fit in registers, sharing the lanes equally."""
    rank = tl.arange(0, WARP)
    start, end = bounds(layout, row + rank)
    vectors = (end - start) >> plan.run_bits
    # For each row, the most rows that may share the warp with it.
    company = tl.full((WARP,), 1, tl.int32)
    for bits in tl.static_range(1, 5):
        company = tl.where(vectors <= (WARP * plan.vectors >> bits), 1 << bits, company)
    company = tl.where(end - start <= TINY_ROW, WARP, company)
    owned = (row + rank < layout.rows) & (tile_of(layout, row + rank, start) == tile)
    # For each row, the count must either leave it out (<= rank) or be at most its `company`.
    return tl.min(tl.maximum(rank, tl.where(owned, company, 0)))


@triton.jit
def _several_rows(tensors, layout, row, count, eps, lanes: tl.constexpr, plan: tl.constexpr):
    rank = tl.arange(0, WARP)[:, None] // lanes
    start, end = bounds(layout, row + rank)
    span = span_of(start, tl.where(rank < count, end, start), WARP, lanes, plan)
    if lanes == 1:
        places = tiny_places(span)
    else:
        places = body_places(span, 0, lanes, plan) + edge_places(span, lanes, plan)
    pieces = load(tensors, places, plan)
    a, b = no_statistics(WARP, plan.pass_)
    a, b = absorb(a, b, pieces, lanes, plan.pass_)
    store(tensors, places, pieces, factors_of(a, b, end - start, eps, plan.pass_), plan)


@triton.jit
def _one_row(tensors, layout, row, eps, plan: tl.constexpr):
    """Process a row with the whole warp, unless it is long.

    The row is read in steps. The last stays in registers, and the others are read twice.
    """
    start, end = bounds(layout, row)
    if end - start <= layout.longest:
        span = span_of(start, end, WARP, WARP, plan)
        prefetch_later_steps(tensors, span, WARP, plan)
        steps = last_step(span, WARP, plan)
        a, b = read_steps(tensors, span, steps, WARP, plan)
        places = body_places(span, steps, WARP, plan) + edge_places(span, WARP, plan)
        pieces = load(tensors, places, plan)
        a, b = absorb(a, b, pieces, WARP, plan.pass_)
        factors = factors_of(a, b, end - start, eps, plan.pass_)
        store(tensors, places, pieces, factors, plan)
        write_steps(tensors, span, steps, factors, WARP, plan)


@triton.jit
def _measure_part(tensors, parts_ptr, tile, part, plan: tl.constexpr):
    span = span_of(part.start, part.end, WARP, WARP, plan)
    edge = load(tensors, edge_places(span, WARP, plan), plan)
    a, b = read_steps(tensors, span, last_step(span, WARP, plan) + 1, WARP, plan)
    a, b = absorb(a, b, edge, WARP, plan.pass_)
    save_part(parts_ptr, tl.num_programs(0), tile, part, a, b)


@triton.jit(
    do_not_specialize=["rows", "elements", "tile_bits", "longest", "stride"],
    do_not_specialize_on_alignment=["offsets_ptr"],
)
def ragged_rows_kernel(
    x_ptr,
    dy_ptr,
    out_ptr,
    offsets_ptr,
    parts_ptr,
    rows,
    elements,
    tile_bits,
    longest,
    stride,
    eps,
    plan: tl.constexpr,
):
    if plan.hopper:
        gdc_launch_dependents()
    tensors = Tensors(x_ptr, dy_ptr, out_ptr)
    layout = Layout(offsets_ptr, rows, elements, tile_bits, longest)
    tile = tl.program_id(0)
    row = rows_before(layout, tile, WARP, stride)

    previous = tl.maximum(row - 1, 0)
    if has_part(layout, tile, previous):
        _measure_part(tensors, parts_ptr, tile, part_of(layout, tile, previous), plan)
    else:
        tl.store(parts_ptr + tile, 0)

    count = _rows_that_fit(layout, tile, row, plan)
    while count > 0:
        if count == 1:
            _one_row(tensors, layout, row, eps, plan)
        for bits in tl.static_range(1, 6):
            if (count > 1 << bits - 1) & (count <= 1 << bits):
                _several_rows(tensors, layout, row, count, eps, WARP >> bits, plan)
        row += count
        count = _rows_that_fit(layout, tile, row, plan)
