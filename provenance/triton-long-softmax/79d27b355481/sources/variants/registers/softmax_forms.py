"""The three forms of softmax. With an `end`, only the columns before it are visible."""

import triton
import triton.language as tl
from rows import EDGE, LAST_READ, columns, is_edge, load, load_packed, store, unpack

HIDDEN = tl.constexpr(float("-inf"))
# A running maximum starts finite, so that a lane of nothing but -inf never takes inf from inf.
LOWEST = tl.constexpr(-3.4028234663852886e38)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _exp(x):
    return tl.exp2(x * LOG2_E)


@triton.jit
def _store_visible(target, piece, plan: tl.constexpr, y, end):
    if end is not None:
        # Hidden columns are 0 even where the visible ones are NaN.
        y = tl.where(columns(target[2], piece, plan) < end, y, 0.0)
    store(target, piece, plan, y)


@triton.jit
def in_registers(xs, target, plan: tl.constexpr, end=None):
    """`xs` are the pieces from `plan.first` on. Only the edge and the last may reach past `end`."""
    tops = tl.full((plan.lanes,), LOWEST, tl.float32)
    for i in tl.static_range(len(xs)):
        tops = tl.maximum(tops, tl.max(xs[i], 1))
    top = tl.max(tops)
    terms = [_exp(x - top) for x in xs]
    sums = tl.zeros((plan.lanes,), tl.float32)
    for i in tl.static_range(len(terms)):
        sums += tl.sum(terms[i], 1)
    scale = 1.0 / tl.sum(sums)
    for i in tl.static_range(len(terms)):
        if is_edge(i + plan.first) or i == len(terms) - 1:
            _store_visible(target, i + plan.first, plan, terms[i] * scale, end)
        else:
            store(target, i + plan.first, plan, terms[i] * scale)


@triton.jit
def _normalize(source, target, plan: tl.constexpr, kept, tiles, top, scale, end):
    """The last loop. It runs backwards, since what was read last is likeliest to be in cache."""
    for i in tl.static_range(plan.kept):
        first = unpack(kept[i], source, i, plan, HIDDEN, scale < 0)
        store(target, i, plan, _exp(first - top) * scale)
    for step in tl.range(tiles - plan.kept, loop_unroll_factor=plan.unroll):
        tile = tiles - 1 - step
        x = load(source, tile, plan, HIDDEN, LAST_READ, end)
        _store_visible(target, tile, plan, _exp(x - top) * scale, end)


@triton.jit
def in_three_loops(source, target, plan: tl.constexpr):
    tops = tl.full((plan.lanes,), LOWEST, tl.float32)
    if plan.peeled:
        edge = load(source, EDGE, plan, HIDDEN)
    for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
        tops = tl.maximum(tops, tl.max(load(source, tile, plan, HIDDEN), 1))
    kept = ()
    for i in tl.static_range(plan.kept):
        kept += (load_packed(source, i, plan),)
        first = unpack(kept[i], source, i, plan, HIDDEN)
        tops = tl.maximum(tops, tl.max(first, 1))
    if plan.peeled:
        tops = tl.maximum(tops, tl.max(edge, 1))
    top = tl.max(tops)

    sums = tl.zeros((plan.lanes,), tl.float32)
    if plan.peeled:
        sums += tl.sum(_exp(edge - top), 1)
    for i in tl.static_range(plan.kept):
        sums += tl.sum(_exp(unpack(kept[i], source, i, plan, HIDDEN, top < LOWEST) - top), 1)
    for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
        sums += tl.sum(_exp(load(source, tile, plan, HIDDEN) - top), 1)
    scale = 1.0 / tl.sum(sums)

    if plan.peeled:
        store(target, EDGE, plan, _exp(edge - top) * scale)
    _normalize(source, target, plan, kept, plan.tiles, top, scale, None)


@triton.jit
def _absorb(tops, sums, x):
    """Add a piece to each lane's maximum, and to its sum of exp(x − that maximum)."""
    raised = tl.maximum(tops, tl.max(x, 1))
    return raised, sums * _exp(tops - raised) + tl.sum(_exp(x - raised[:, None]), 1)


@triton.jit
def in_two_loops(source, target, plan: tl.constexpr, tiles, end=None):
    """Covers the edge and the first `tiles` tiles."""
    tl.static_assert(end is None or plan.kept == 0, "kept tiles are taken to be visible")
    tops = tl.full((plan.lanes,), LOWEST, tl.float32)
    sums = tl.zeros((plan.lanes,), tl.float32)
    if plan.peeled:
        edge = load(source, EDGE, plan, HIDDEN, None, end)
    for tile in tl.range(plan.kept, tiles, loop_unroll_factor=plan.unroll):
        tops, sums = _absorb(tops, sums, load(source, tile, plan, HIDDEN, None, end))
    kept = ()
    for i in tl.static_range(plan.kept):
        kept += (load_packed(source, i, plan),)
        x = unpack(kept[i], source, i, plan, HIDDEN)
        tops, sums = _absorb(tops, sums, x)
    if plan.peeled:
        tops, sums = _absorb(tops, sums, edge)
    top = tl.max(tops)
    scale = 1.0 / tl.sum(sums * _exp(tops - top))
    if plan.peeled:
        _store_visible(target, EDGE, plan, _exp(edge - top) * scale, end)
    _normalize(source, target, plan, kept, tiles, top, scale, end)
