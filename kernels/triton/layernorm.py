"""(x − mean) / sqrt(var + eps) · w + b, along each row."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_eps, check_leading, check_like, output, rows_of, with_dense_rows
from gradients import is_tracked, track
from launches import Prepared, prepare_rows
from moments import deviation, lane_total, load_ends, merge, origin_of, part_mean
from norm_backward import layernorm_backward
from plans import describe_rows, is_tiny, plan_rows
from reductions import from_parts, lane_sum, meet, part_sum
from rows import beside, held, hold, hold_weights, locate, store
from schedules import holding


@triton.jit(do_not_specialize=["count", "width", "stride"])
def layernorm_kernel(
    x_ptr, w_ptr, b_ptr, out_ptr, partials_ptr, count, width, stride, eps, plan: tl.constexpr
):
    target = locate(out_ptr, count, plan, width)
    source = beside(target, x_ptr, stride)
    weights, biases = beside(target, w_ptr, 0), beside(target, b_ptr, 0)
    xs, ends = hold(source, plan), load_ends(source)
    ws, bs = hold_weights((), weights, plan.ahead, plan), hold_weights((), biases, plan.ahead, plan)
    meeting = meet(partials_ptr, plan)

    origin, sums = origin_of(ends), tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        sums += lane_total(xs, source, piece, plan, origin)
    mean = part_mean(target, origin, part_sum(sums, plan), plan)
    lane_squares = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        centred = deviation(xs, source, piece, plan, mean)
        lane_squares += lane_sum(centred * centred)
    squares = part_sum(lane_squares, plan)
    if plan.parts > 1:
        means, part_squares = from_parts(meeting, (mean, squares), target, plan)
        mean, squares = merge(target, origin, means, part_squares, plan)
    scale = tl.rsqrt(squares / target.width + eps)

    for piece in tl.static_range(plan.first, plan.tiles):
        ws = hold_weights(ws, weights, piece + 1 + plan.ahead, plan)
        bs = hold_weights(bs, biases, piece + 1 + plan.ahead, plan)
        normalized = (held(xs, source, piece, plan, scale) - mean) * scale
        y = normalized * held(ws, weights, piece, plan) + held(bs, biases, piece, plan)
        store(target, piece, plan, y)


def prepare_layernorm(
    x: torch.Tensor,
    w: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    eps: float,
    contiguous: bool = True,
    exact: bool = True,
) -> Prepared:
    count, width, stride = rows_of("x", x)
    check_like("w", w, (width,), x)
    check_like("b", b, (width,), x)
    if contiguous is True and exact and is_tiny(count, width, x):
        contiguous = False
    rows = describe_rows(count, width, stride, contiguous, x, w, b, out, exact=exact)
    plan = plan_rows(holding(rows, weights=2), rows)
    return prepare_rows(layernorm_kernel, plan, count, width, stride, check_eps(eps))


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
    x, w, b, out = with_dense_rows(x), w.contiguous(), b.contiguous(), output(out, x.shape, x)
    prepare_layernorm(x, w, b, out, eps, contiguous)(x, w, b, out)
    return out
