"""The gradient of either softmax, from its output: dx = y · (dy − Σ y · dy), along each row."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand
from launches import launch_rows
from plans import describe_rows, plan_rows
from reductions import lane_sum, meet, row_sum
from rows import beside, held, hold, locate, store
from schedules import holding
from torch import Tensor


@triton.jit(do_not_specialize=["count"])
def softmax_backward_kernel(dy_ptr, y_ptr, dx_ptr, partials_ptr, count, plan: tl.constexpr):
    target = locate(dx_ptr, count, plan)
    ys = hold(beside(target, y_ptr, plan.width), plan)
    dys = hold(beside(target, dy_ptr, plan.width), plan)
    meeting = meet(partials_ptr, plan)

    products = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        products += lane_sum(held(ys, target, piece, plan) * held(dys, target, piece, plan))
    expected = row_sum(meeting, products, target, plan)

    for piece in tl.static_range(plan.first, plan.tiles):
        y, dy = held(ys, target, piece, plan, expected), held(dys, target, piece, plan, expected)
        store(target, piece, plan, y * (dy - expected))


def softmax_backward(dy: Tensor, y: Tensor, *, contiguous: bool = True) -> Tensor:
    check_leading("y", y, 2)
    count, width = y.shape
    dy, y = operand("dy", dy, y.shape, y), y.contiguous()
    dx = torch.empty_like(y)
    rows = describe_rows(count, width, width, contiguous, dy, y, dx)
    launch_rows(
        softmax_backward_kernel, plan_rows(holding(rows, inputs=2), rows), count, (dy, y, dx)
    )
    return dx
