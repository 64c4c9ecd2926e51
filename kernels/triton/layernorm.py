"""(x − mean) / sqrt(var + eps) · w + b, along each row."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_eps, check_leading, operand, output, with_dense_rows
from gradients import is_tracked, track
from launches import launch_rows
from moments import deviation, merge, part_mean
from norm_backward import layernorm_backward
from plans import describe_rows, plan_rows
from reductions import from_parts, lane_sum, meet, part_sum
from rows import beside, held, hold, hold_weights, locate, store
from schedules import holding


@triton.jit(do_not_specialize=["count"])
def layernorm_kernel(
    x_ptr, w_ptr, b_ptr, out_ptr, partials_ptr, count, stride, eps, plan: tl.constexpr
):
    target = locate(out_ptr, count, plan)
    source = beside(target, x_ptr, stride)
    weights, biases = beside(target, w_ptr, 0), beside(target, b_ptr, 0)
    xs = hold(source, plan)
    ws, bs = hold_weights((), weights, plan.ahead, plan), hold_weights((), biases, plan.ahead, plan)
    meeting = meet(partials_ptr, plan)

    sums = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        sums += lane_sum(held(xs, source, piece, plan))
    mean = part_mean(part_sum(sums, plan), plan)
    lane_squares = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        centred = deviation(xs, source, piece, plan, mean)
        lane_squares += lane_sum(centred * centred)
    squares = part_sum(lane_squares, plan)
    if plan.parts > 1:
        means, part_squares = from_parts(meeting, (mean, squares), target, plan)
        mean, squares = merge(means, part_squares, plan)
    scale = tl.rsqrt(squares / plan.width + eps)

    for piece in tl.static_range(plan.first, plan.tiles):
        ws = hold_weights(ws, weights, piece + 1 + plan.ahead, plan)
        bs = hold_weights(bs, biases, piece + 1 + plan.ahead, plan)
        normalized = (held(xs, source, piece, plan, scale) - mean) * scale
        y = normalized * held(ws, weights, piece, plan) + held(bs, biases, piece, plan)
        store(target, piece, plan, y)


def layernorm(
    x: torch.Tensor,
    w: torch.Tensor,
    b: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    eps: float = 1e-5,
    contiguous: bool = True,
) -> torch.Tensor:
    if is_tracked(x, w, b):
        params = {"eps": eps, "contiguous": contiguous}
        forward = partial(layernorm, out=out, **params)
        return track(forward, partial(layernorm_backward, **params), (x, w, b), saved=(0, 1))
    check_leading("x", x, 2)
    count, width = x.shape
    w, b = operand("w", w, (width,), x), operand("b", b, (width,), x)
    x, out = with_dense_rows(x), output(out, x.shape, x)
    rows = describe_rows(count, width, x.stride(0), contiguous, x, w, b, out)
    plan = plan_rows(holding(rows, weights=2), rows)
    launch_rows(layernorm_kernel, plan, count, (x, w, b, out), x.stride(0), check_eps(eps))
    return out
