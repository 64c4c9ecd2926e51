"""Softmax of a row that one program reads again for each pass.

The row is cut into tiles, and an edge that holds its unaligned ends. The first `plan.kept` tiles
stay in registers. With an `end`, only the columns before it are visible.
"""

import triton
import triton.language as tl
from exponentials import LOWEST, exp
from rows import EDGE, LAST_READ, fetch, load, store, unpack
from softmax_held import HIDDEN, store_visible


@triton.jit
def _normalize(source, target, plan: tl.constexpr, kept, tiles, top, scale, end):
    """Write the results, backwards, since what was read last is likeliest to be in cache."""
    for i in tl.static_range(plan.kept):
        first = unpack(kept[i], source, i, plan, HIDDEN, scale)
        store(target, i, plan, exp(first - top) * scale)
    for step in tl.range(tiles - plan.kept, loop_unroll_factor=plan.unroll):
        tile = tiles - 1 - step
        x = load(source, tile, plan, HIDDEN, LAST_READ, end)
        store_visible(target, tile, plan, exp(x - top) * scale, end)


@triton.jit
def in_three_loops(source, target, plan: tl.constexpr):
    tops = tl.full((plan.lanes,), LOWEST, tl.float32)
    if plan.peeled:
        edge = load(source, EDGE, plan, HIDDEN)
    for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
        tops = tl.maximum(tops, tl.max(load(source, tile, plan, HIDDEN), 1))
    kept = ()
    for i in tl.static_range(plan.kept):
        kept += (fetch(source, i, plan, not plan.in_step, LAST_READ),)
        first = unpack(kept[i], source, i, plan, HIDDEN)
        tops = tl.maximum(tops, tl.max(first, 1))
    if plan.peeled:
        tops = tl.maximum(tops, tl.max(edge, 1))
    top = tl.max(tops)

    sums = tl.zeros((plan.lanes,), tl.float32)
    if plan.peeled:
        sums += tl.sum(exp(edge - top), 1)
    for i in tl.static_range(plan.kept):
        sums += tl.sum(exp(unpack(kept[i], source, i, plan, HIDDEN, top) - top), 1)
    for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
        sums += tl.sum(exp(load(source, tile, plan, HIDDEN) - top), 1)
    scale = 1.0 / tl.sum(sums)

    if plan.peeled:
        store(target, EDGE, plan, exp(edge - top) * scale)
    _normalize(source, target, plan, kept, plan.tiles, top, scale, None)


@triton.jit
def _absorb(tops, sums, x):
    """Add a piece to each lane's maximum, and to its sum of exp(x − that maximum)."""
    raised = tl.maximum(tops, tl.max(x, 1))
    return raised, sums * exp(tops - raised) + tl.sum(exp(x - raised[:, None]), 1)


@triton.jit
def in_two_loops(source, target, plan: tl.constexpr, tiles, end=None):
    """Softmax of the edge and the first `tiles` tiles. One loop finds both the max and the sum."""
    tl.static_assert(end is None or plan.kept == 0, "kept tiles are taken to be visible")
    tops = tl.full((plan.lanes,), LOWEST, tl.float32)
    sums = tl.zeros((plan.lanes,), tl.float32)
    if plan.peeled:
        raw_edge = fetch(source, EDGE, plan, False, None, end)  # unpacking here would stall
    for tile in tl.range(plan.kept, tiles, loop_unroll_factor=plan.unroll):
        tops, sums = _absorb(tops, sums, load(source, tile, plan, HIDDEN, None, end))
    kept = ()
    for i in tl.static_range(plan.kept):
        kept += (fetch(source, i, plan, not plan.in_step, LAST_READ),)
        x = unpack(kept[i], source, i, plan, HIDDEN)
        tops, sums = _absorb(tops, sums, x)
    if plan.peeled:
        edge = unpack(raw_edge, source, EDGE, plan, HIDDEN, None, end)
        tops, sums = _absorb(tops, sums, edge)
    top = tl.max(tops)
    scale = 1.0 / tl.sum(sums * exp(tops - top))
    if plan.peeled:
        store_visible(target, EDGE, plan, exp(edge - top) * scale, end)
    _normalize(source, target, plan, kept, tiles, top, scale, end)
