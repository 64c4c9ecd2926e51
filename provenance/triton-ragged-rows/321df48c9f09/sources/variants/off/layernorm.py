"""(x − mean) / sqrt(var + 1e-5) · w + b, along each row."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import (
    EDGE,
    LAST_READ,
    inside,
    lane_counts,
    load,
    load_first,
    load_packed,
    load_weights,
    locate,
    store,
    unpack,
)
from schedules import reducing


@triton.jit
def _absorb(moments, pivot, x, mask):
    """Add a piece to each lane's sums of deviations from its pivot, and of their squares."""
    sums, squares = moments
    deviation = tl.where(mask, x - pivot[:, None], 0.0)
    return sums + tl.sum(deviation, 1), squares + tl.sum(deviation * deviation, 1)


@triton.jit
def _inverse_deviation(squares, plan: tl.constexpr):
    return tl.rsqrt(tl.sum(squares) / plan.width + 1e-5)


@triton.jit
def _finish(target, weights, biases, piece, plan: tl.constexpr, normalized):
    y = normalized * load_weights(weights, piece, plan) + load_weights(biases, piece, plan)
    store(target, piece, plan, y)


@triton.jit
def layernorm_kernel(x_ptr, w_ptr, b_ptr, out_ptr, stride, plan: tl.constexpr):
    source, target = locate(x_ptr, out_ptr, stride, plan)
    weights, biases = (w_ptr, 0, source[2]), (b_ptr, 0, source[2])
    zeros = tl.zeros((plan.lanes,), tl.float32)
    if plan.held:
        xs = load_first(source, plan.tiles, plan)
        sums, squares = zeros, zeros
        for i in tl.static_range(len(xs)):
            sums += tl.sum(xs[i], 1)
        mean = tl.sum(sums) / plan.width
        for piece in tl.static_range(plan.first, plan.tiles):
            deviation = tl.where(inside(piece, plan), xs[piece - plan.first] - mean, 0.0)
            squares += tl.sum(deviation * deviation, 1)
        scale = _inverse_deviation(squares, plan)
        for piece in tl.static_range(plan.first, plan.tiles):
            _finish(target, weights, biases, piece, plan, (xs[piece - plan.first] - mean) * scale)
    else:
        # One pass finds both moments. A pivot taken from the lane's own elements keeps an offset
        # that the row shares from cancelling, as it would in mean(x²) − mean².
        pivot = tl.sum(load(source, 0, plan), 1) / plan.vector
        moments = (zeros, zeros)
        for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
            x = load(source, tile, plan)
            moments = _absorb(moments, pivot, x, inside(tile, plan))
        if plan.peeled:
            edge = load(source, EDGE, plan)
        kept = ()
        for i in tl.static_range(plan.kept):
            kept += (load_packed(source, i, plan),)
            first = unpack(kept[i], source, i, plan)
            moments = _absorb(moments, pivot, first, inside(i, plan))
        if plan.peeled:
            moments = _absorb(moments, pivot, edge, inside(EDGE, plan))
        sums, squares = moments
        counts = lane_counts(plan)
        mean = tl.sum(counts * pivot + sums) / plan.width
        gap = pivot - mean
        scale = _inverse_deviation(squares + gap * (2 * sums + counts * gap), plan)
        if plan.peeled:
            _finish(target, weights, biases, EDGE, plan, (edge - mean) * scale)
        for i in tl.static_range(plan.kept):
            first = unpack(kept[i], source, i, plan, never=scale < 0)
            _finish(target, weights, biases, i, plan, (first - mean) * scale)
        for step in tl.range(plan.tiles - plan.kept, loop_unroll_factor=plan.unroll):
            tile = plan.tiles - 1 - step
            x = load(source, tile, plan, 0.0, LAST_READ)
            _finish(target, weights, biases, tile, plan, (x - mean) * scale)


def layernorm(
    x: torch.Tensor,
    w: torch.Tensor,
    b: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    contiguous: bool = True,
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    w, b = operand("w", w, (width,), x), operand("b", b, (width,), x)
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    plan = plan_rows(reducing(width, x.itemsize, 2), width, stride, contiguous, x, w, b, out)
    launch_rows(layernorm_kernel, rows, (x, w, b, out), stride, plan)
    return out
