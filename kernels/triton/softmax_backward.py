"""The gradient of softmax or masked_softmax, from a row of its output: dx = y · (dy − Σ y · dy)."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, check_like, rows_of
from launches import Prepared, prepare_rows
from plans import describe_rows, plan_rows
from reductions import lane_sum, meet, row_sum
from rows import beside, held, hold, locate, store
from schedules import holding
from torch import Tensor


@triton.jit(do_not_specialize=["count", "width"])
def softmax_backward_kernel(dy_ptr, y_ptr, dx_ptr, partials_ptr, count, width, plan: tl.constexpr):
    target = locate(dx_ptr, count, plan, width)
    source = beside(target, y_ptr, target.width)
    ys = hold(source, plan)
    dys = hold(beside(target, dy_ptr, target.width), plan)
    meeting = meet(partials_ptr, plan)

    products = tl.zeros((plan.block, 1), tl.float32)
    for piece in tl.static_range(plan.first, plan.tiles):
        products += lane_sum(held(ys, source, piece, plan) * held(dys, source, piece, plan))
    expected = row_sum(meeting, products, target, plan)

    for piece in tl.static_range(plan.first, plan.tiles):
        y, dy = held(ys, source, piece, plan, expected), held(dys, source, piece, plan, expected)
        store(target, piece, plan, y * (dy - expected))


def prepare_softmax_backward(
    dy: Tensor, y: Tensor, dx: Tensor, contiguous: bool = True, exact: bool = True
) -> Prepared:
    """Prepare the launch, which takes (dy, y, dx). `dx` may be 16-bit with float32 inputs."""
    count, width, _ = rows_of("y", y)
    check_like("dy", dy, y.shape, y)
    rows = describe_rows(count, width, width, contiguous, dy, y, dx, exact=exact)
    plan = plan_rows(holding(rows, inputs=2), rows)
    return prepare_rows(softmax_backward_kernel, plan, count, width)


def softmax_backward(dy: Tensor, y: Tensor, *, contiguous: bool = True) -> Tensor:
    check_leading("y", y, 2)
    dy, y = dy.contiguous(), y.contiguous()
    dx = torch.empty_like(y)
    prepare_softmax_backward(dy, y, dx, contiguous)(dy, y, dx)
    return dx
