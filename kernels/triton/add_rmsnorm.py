"""residual becomes x + residual, in place, and the output is rmsnorm of that sum."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from arguments import check_eps, check_leading, check_like, operand, output, with_dense_rows
from gradients import Backward, Forward, is_tracked
from launches import prepare_rows
from norm_backward import rmsnorm_backward
from plans import describe_rows, plan_rows
from reductions import lane_sum, meet, row_sum
from rows import beside, held, hold, hold_weights, locate, store
from schedules import holding
from torch import Tensor
from torch.autograd.function import once_differentiable


@triton.jit(do_not_specialize=["count"])
def add_rmsnorm_kernel(
    x_ptr, residual_ptr, w_ptr, out_ptr, partials_ptr, count, stride, eps, plan: tl.constexpr
):
    target = locate(out_ptr, count, plan)
    source, weights = beside(target, x_ptr, stride), beside(target, w_ptr, 0)
    residual = beside(target, residual_ptr, plan.width)
    xs, rs = hold(source, plan), hold(residual, plan)
    meeting = meet(partials_ptr, plan)

    sums = ()
    squares = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        z = held(xs, source, piece, plan) + held(rs, residual, piece, plan)
        store(residual, piece, plan, z)
        sums += (z,)
        squares += lane_sum(z * z)
    ws = hold_weights((), weights, plan.ahead, plan)
    scale = tl.rsqrt(row_sum(meeting, squares, target, plan) / plan.width + eps)

    for piece in tl.static_range(plan.first, plan.tiles):
        ws = hold_weights(ws, weights, piece + 1 + plan.ahead, plan)
        z = sums[piece - plan.first]
        store(target, piece, plan, z * scale * held(ws, weights, piece, plan))


class _InPlace(torch.autograd.Function):
    """Autograd for add_rmsnorm. The new residual has a gradient too, so it is a second output."""

    @staticmethod
    def forward(
        ctx: Any, residual: Tensor, x: Tensor, w: Tensor, forward: Forward, backward: Backward
    ) -> tuple[Tensor, Tensor]:
        output = forward(x, residual, w).detach()
        ctx.mark_dirty(residual)
        ctx.save_for_backward(residual, w)
        ctx.set_materialize_grads(False)
        ctx.rule = backward
        return residual, output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dsum: Tensor | None, dy: Tensor | None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return dsum, dsum, None, None, None
        dx, dw = ctx.rule(dy, *ctx.saved_tensors)
        if dsum is not None:
            dx += dsum
        return dx, dx, dw, None, None


def add_rmsnorm(
    x: Tensor,
    residual: Tensor,
    w: Tensor,
    *,
    out: Tensor | None = None,
    eps: float = 1e-5,
    contiguous: bool = True,
) -> Tensor:
    if is_tracked(x, residual, w):
        params = {"eps": eps, "contiguous": contiguous}
        forward = partial(add_rmsnorm, out=out, **params)
        return _InPlace.apply(residual, x, w, forward, partial(rmsnorm_backward, **params))[1]
    check_leading("x", x, 2)
    check_like("residual", residual, x.shape, x)
    count, width = x.shape
    x, w, out = with_dense_rows(x), operand("w", w, (width,), x), output(out, x.shape, x)
    dense = residual.contiguous()
    rows = describe_rows(count, width, x.stride(0), contiguous, x, dense, w, out)
    plan = plan_rows(holding(rows, inputs=2, weights=1), rows)
    prepare_rows(add_rmsnorm_kernel, plan, count, x.stride(0), check_eps(eps))(x, dense, w, out)
    if dense is not residual:
        residual.copy_(dense)
    torch.autograd.graph.increment_version(residual)  # autograd may have saved its old values
    return out
