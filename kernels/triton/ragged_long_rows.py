"""The second launch of a pass over ragged rows: it writes the parts of the long rows.

The first launch cut the values into tiles, and saved the statistics of each tile's part of a long
row. Perhaps few tiles have such a part, and the host cannot know which. So each team of programs
scans tiles from all over the values, and shares the parts that it finds round-robin.
"""

import triton
import triton.language as tl
from ragged_formulas import absorb, factors_of, merge, no_statistics, padding
from ragged_spans import (
    Tensors,
    body_places,
    edge_places,
    fetch,
    last_step,
    span_of,
    store,
    unpack,
    write_steps,
)
from ragged_tiles import Layout, offset, saved_part, statistics_in
from rows import LAST_READ
from triton.language.extra.cuda import gdc_wait

TEAM = tl.constexpr(32)  # programs in a team
TEAM_TILES = tl.constexpr(1024)  # the most tiles that a team scans
NEIGHBOURS = tl.constexpr(8)  # tiles that go to one team together: 32 bytes of their records
IN_FLIGHT = tl.constexpr(8)  # parts whose statistics a thread loads at once


@triton.jit
def _clear(out_ptr, start, end, threads: tl.constexpr):
    start += tl.program_id(0).to(tl.int64) * threads
    for first in range(start, end, tl.num_programs(0) * threads):
        index = first + tl.arange(0, threads)
        tl.store(out_ptr + index, 0.0, index < end)


@triton.jit
def _row_factors(parts_ptr, tiles, part, eps, plan: tl.constexpr):
    """Merge the saved statistics of all of a row's parts into the factors that give its results."""
    a_ptr, b_ptr = statistics_in(parts_ptr, tiles)
    a, b = no_statistics(plan.threads, plan.pass_)
    for first in range(part.first_tile, part.last_tile + 1, plan.threads * IN_FLIGHT):
        found = ()
        for i in tl.static_range(IN_FLIGHT):
            tile = first + i * plan.threads + tl.arange(0, plan.threads)[:, None]
            other_a = tl.load(a_ptr + tile, tile <= part.last_tile, padding(plan.pass_))
            found += ((other_a, tl.load(b_ptr + tile, tile <= part.last_tile, 0.0)),)
        for i in tl.static_range(IN_FLIGHT):
            a, b = merge(a, b, found[i][0], found[i][1], plan.pass_)
    a, b = absorb(a, b, (), plan.threads, plan.pass_)
    return factors_of(a, b, part.row_length, eps, plan.pass_)


@triton.jit(
    do_not_specialize=["rows", "elements", "tiles"], do_not_specialize_on_alignment=["offsets_ptr"]
)
def long_rows_kernel(
    x_ptr, dy_ptr, out_ptr, offsets_ptr, parts_ptr, rows, elements, tiles, eps, plan: tl.constexpr
):
    threads: tl.constexpr = plan.threads
    tensors = Tensors(x_ptr, dy_ptr, out_ptr)
    layout = Layout(offsets_ptr, rows, elements, 0, 0)
    start, end = offset(layout, 0), offset(layout, rows)
    if plan.hopper:
        gdc_wait()
    _clear(out_ptr, 0, start, threads)  # values outside every row, as in a padded buffer
    _clear(out_ptr, end, elements, threads)

    team, teams = tl.program_id(0) // TEAM, tl.num_programs(0) // TEAM
    place = tl.arange(0, TEAM_TILES)
    seen = (place // NEIGHBOURS * teams + team) * NEIGHBOURS + place % NEIGHBOURS
    has_part = (tl.load(parts_ptr + seen, seen < tiles, 0) > 0).to(tl.int32)
    # Counted from the end, since what the first launch read last is likeliest to be in cache.
    count = tl.sum(has_part)
    turns = tl.where(has_part > 0, count - tl.cumsum(has_part), -1)

    factors, known_row = no_statistics(threads, plan.pass_), -1
    for turn in range(tl.program_id(0) % TEAM, count, TEAM):
        part = saved_part(parts_ptr, tiles, tl.max(tl.where(turns == turn, seen, 0)))
        span = span_of(part.start, part.end, threads, threads, plan)
        steps = last_step(span, threads, plan)
        places = body_places(span, steps, threads, plan) + edge_places(span, threads, plan)
        raw = fetch(tensors, places, plan, LAST_READ)
        if part.first_tile != known_row:
            factors, known_row = _row_factors(parts_ptr, tiles, part, eps, plan), part.first_tile
        store(tensors, places, unpack(tensors, raw), factors, plan)
        write_steps(tensors, span, steps, factors, threads, plan)
