"""x / sqrt(mean(x²) + eps) · w, along each row."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_eps, check_leading, operand, output, with_dense_rows
from gradients import is_tracked, track
from launches import launch_rows
from norm_backward import rmsnorm_backward
from plans import describe_rows, plan_rows
from reductions import lane_sum, meet, row_sum
from rows import beside, held, hold, hold_weights, locate, store
from schedules import holding


@triton.jit(do_not_specialize=["count"])
def rmsnorm_kernel(x_ptr, w_ptr, out_ptr, partials_ptr, count, stride, eps, plan: tl.constexpr):
    target = locate(out_ptr, count, plan)
    source, weights = beside(target, x_ptr, stride), beside(target, w_ptr, 0)
    xs = hold(source, plan)
    ws = hold_weights((), weights, plan.ahead, plan)
    meeting = meet(partials_ptr, plan)

    squares = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        x = held(xs, source, piece, plan)
        squares += lane_sum(x * x)
    scale = tl.rsqrt(row_sum(meeting, squares, target, plan) / plan.width + eps)

    for piece in tl.static_range(plan.first, plan.tiles):
        ws = hold_weights(ws, weights, piece + 1 + plan.ahead, plan)
        x = held(xs, source, piece, plan, scale)
        store(target, piece, plan, x * scale * held(ws, weights, piece, plan))


def rmsnorm(
    x: torch.Tensor,
    w: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    eps: float = 1e-5,
    contiguous: bool = True,
) -> torch.Tensor:
    if is_tracked(x, w):
        params = {"eps": eps, "contiguous": contiguous}
        forward = partial(rmsnorm, out=out, **params)
        return track(forward, partial(rmsnorm_backward, **params), (x, w), saved=(0, 1))
    check_leading("x", x, 2)
    count, width = x.shape
    x, w, out = with_dense_rows(x), operand("w", w, (width,), x), output(out, x.shape, x)
    rows = describe_rows(count, width, x.stride(0), contiguous, x, w, out)
    plan = plan_rows(holding(rows, weights=1), rows)
    launch_rows(rmsnorm_kernel, plan, count, (x, w, out), x.stride(0), check_eps(eps))
    return out
