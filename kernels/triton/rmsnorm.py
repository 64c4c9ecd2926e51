"""x / sqrt(mean(x²) + eps) · w, along each row."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_eps, check_leading, check_like, output, rows_of, with_dense_rows
from gradients import is_tracked, track
from launches import Prepared, prepare_rows
from norm_backward import rmsnorm_backward
from plans import describe_rows, is_tiny, plan_rows
from reductions import lane_sum, meet, row_sum
from rows import beside, held, hold, hold_weights, locate, store
from schedules import holding


@triton.jit(do_not_specialize=["count", "width", "stride"])
def rmsnorm_kernel(
    x_ptr, w_ptr, out_ptr, partials_ptr, count, width, stride, eps, plan: tl.constexpr
):
    target = locate(out_ptr, count, plan, width)
    source, weights = beside(target, x_ptr, stride), beside(target, w_ptr, 0)
    xs = hold(source, plan)
    ws = hold_weights((), weights, plan.ahead, plan)
    meeting = meet(partials_ptr, plan)

    squares = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        x = held(xs, source, piece, plan)
        squares += lane_sum(x * x)
    scale = tl.rsqrt(row_sum(meeting, squares, target, plan) / target.width + eps)

    for piece in tl.static_range(plan.first, plan.tiles):
        ws = hold_weights(ws, weights, piece + 1 + plan.ahead, plan)
        x = held(xs, source, piece, plan, scale)
        store(target, piece, plan, x * scale * held(ws, weights, piece, plan))


def prepare_rmsnorm(
    x: torch.Tensor,
    w: torch.Tensor,
    out: torch.Tensor,
    eps: float,
    contiguous: bool = True,
    exact: bool = True,
) -> Prepared:
    count, width, stride = rows_of("x", x)
    check_like("w", w, (width,), x)
    if contiguous is True and exact and is_tiny(count, width, x):
        contiguous = False
    rows = describe_rows(count, width, stride, contiguous, x, w, out, exact=exact)
    plan = plan_rows(holding(rows, weights=1), rows)
    return prepare_rows(rmsnorm_kernel, plan, count, width, stride, check_eps(eps))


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
    x, w, out = with_dense_rows(x), w.contiguous(), output(out, x.shape, x)
    prepare_rmsnorm(x, w, out, eps, contiguous)(x, w, out)
    return out
