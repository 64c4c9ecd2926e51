"""Softmax of a row held in registers, shared by softmax, masked_softmax and cross-entropy.

`xs` holds the row's pieces: its unaligned ends (the edge), if any, and then its tiles. With an
`end`, only the columns before it are visible.
"""

import triton
import triton.language as tl
from exponentials import LOWEST, exp
from reductions import from_parts, lane_sum, part_max, part_sum
from rows import fetch, is_edge, past, store, unpack

HIDDEN = tl.constexpr(float("-inf"))


@triton.jit
def store_visible(target, piece, plan: tl.constexpr, y, end):
    if end is not None:
        # Hidden columns are 0 even where the visible ones are NaN.
        y = tl.where(past(end, target, piece, plan) < 0, y, 0.0)
    store(target, piece, plan, y)


@triton.constexpr_function
def _may_hide(piece, tiles, rows):
    """Whether a piece may have hidden columns. With one row, only the edge and last tile may."""
    return rows > 1 or is_edge(piece) or piece == tiles - 1


@triton.jit
def hold_visible(source, tiles: tl.constexpr, plan: tl.constexpr, end):
    """Fetch the edge and the first `tiles` tiles."""
    xs = ()
    for piece in tl.static_range(plan.first, tiles):
        stop = end if _may_hide(piece, tiles, plan.rows) else None
        xs += (fetch(source, piece, plan, not plan.in_step, None, stop),)
    return xs


@triton.jit
def _logits(xs, row, piece, plan: tl.constexpr, after, end):
    stop = end if _may_hide(piece, plan.first + len(xs), plan.rows) else None
    return unpack(xs[piece - plan.first], row, piece, plan, HIDDEN, after, stop)


@triton.jit
def normalizer(xs, row, meeting, plan: tl.constexpr, end=None):
    """Each lane's maximum, the row's, and the row's sum of exp(x − its maximum).

    A lane first subtracts its own maximum, so its exponentials need not wait for the reduction.
    """
    tops = tl.full((plan.block, 1), LOWEST, tl.float32)
    for piece in tl.static_range(plan.first, plan.first + len(xs)):
        x = _logits(xs, row, piece, plan, None, end)
        tops = tl.maximum(tops, tl.max(x, 1, keep_dims=True))
    sums = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.first + len(xs)):
        sums += lane_sum(exp(_logits(xs, row, piece, plan, tops, end) - tops))
    top = part_max(tops, plan)
    total = part_sum(sums * exp(tops - top), plan)
    if plan.parts > 1:
        part_tops, totals = from_parts(meeting, (top, total), row, plan)
        top = tl.max(part_tops)
        total = tl.sum(totals * exp(part_tops - top))
    return tops, top, total


@triton.jit
def terms(xs, row, piece, plan: tl.constexpr, tops, total, end=None):
    """exp(x − the lane's maximum) for one piece.

    The compiler reuses the values that `normalizer` computed, unless `plan.packed` is set.
    """
    return exp(_logits(xs, row, piece, plan, total, end) - tops)


@triton.jit
def in_registers(xs, source, target, meeting, plan: tl.constexpr, end=None):
    tiles: tl.constexpr = plan.first + len(xs)
    tops, top, total = normalizer(xs, source, meeting, plan, end)
    scale = exp(tops - top) / total
    for piece in tl.static_range(plan.first, tiles):
        y = terms(xs, source, piece, plan, tops, total, end) * scale
        store_visible(target, piece, plan, y, end if _may_hide(piece, tiles, plan.rows) else None)
