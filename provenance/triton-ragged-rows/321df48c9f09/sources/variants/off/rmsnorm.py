"""x / sqrt(mean(x²) + 1e-5) · w, along each row."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import EDGE, LAST_READ, load, load_first, load_packed, load_weights, locate, store, unpack
from schedules import reducing


@triton.jit
def _inverse_rms(squares, plan: tl.constexpr):
    return tl.rsqrt(tl.sum(squares) / plan.width + 1e-5)


@triton.jit
def rmsnorm_kernel(x_ptr, w_ptr, out_ptr, stride, plan: tl.constexpr):
    source, target = locate(x_ptr, out_ptr, stride, plan)
    weights = (w_ptr, 0, source[2])
    squares = tl.zeros((plan.lanes,), tl.float32)
    if plan.held:
        xs = load_first(source, plan.tiles, plan)
        for i in tl.static_range(len(xs)):
            squares += tl.sum(xs[i] * xs[i], 1)
        scale = _inverse_rms(squares, plan)
        for piece in tl.static_range(plan.first, plan.tiles):
            w = load_weights(weights, piece, plan)
            store(target, piece, plan, xs[piece - plan.first] * scale * w)
    else:
        for tile in tl.range(plan.kept, plan.tiles, loop_unroll_factor=plan.unroll):
            x = load(source, tile, plan)
            squares += tl.sum(x * x, 1)
        if plan.peeled:
            edge = load(source, EDGE, plan)
        kept = ()
        for i in tl.static_range(plan.kept):
            kept += (load_packed(source, i, plan),)
            first = unpack(kept[i], source, i, plan)
            squares += tl.sum(first * first, 1)
        if plan.peeled:
            squares += tl.sum(edge * edge, 1)
        scale = _inverse_rms(squares, plan)
        if plan.peeled:
            store(target, EDGE, plan, edge * scale * load_weights(weights, EDGE, plan))
        for i in tl.static_range(plan.kept):
            first = unpack(kept[i], source, i, plan, never=scale < 0)
            store(target, i, plan, first * scale * load_weights(weights, i, plan))
        for step in tl.range(plan.tiles - plan.kept, loop_unroll_factor=plan.unroll):
            tile = plan.tiles - 1 - step
            x = load(source, tile, plan, 0.0, LAST_READ)
            store(target, tile, plan, x * scale * load_weights(weights, tile, plan))


def rmsnorm(
    x: torch.Tensor, w: torch.Tensor, *, out: torch.Tensor | None = None, contiguous: bool = True
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    x, w, out = with_dense_rows(x), operand("w", w, (width,), x), output(out, x.shape, x)
    stride = x.stride(0)
    plan = plan_rows(reducing(width, x.itemsize, 4), width, stride, contiguous, x, w, out)
    launch_rows(rmsnorm_kernel, rows, (x, w, out), stride, plan)
    return out
