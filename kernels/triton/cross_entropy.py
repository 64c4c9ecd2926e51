"""The loss of each row, logsumexp(x) − x[label], and its gradient, softmax(x) − onehot(label).

One kernel gives either or both. An ignored label gives 0 for both, and any other label outside the
row gives NaN.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import (
    check_ignore_index,
    check_leading,
    check_like,
    operand,
    output,
    rows_of,
    with_dense_rows,
)
from exponentials import exp
from gradients import is_tracked, track
from launches import Prepared, prepare_rows
from plans import describe_rows, plan_rows
from reductions import meet
from rows import beside, hold, locate, past, store, store_scalar
from schedules import holding
from softmax_held import normalizer, terms
from torch import Tensor

IGNORED = -100


@triton.jit
def store_gradient(xs, target, sums, label, ignored, dloss, plan: tl.constexpr):
    """Store dloss · (softmax − onehot) for the row `xs`. `sums` is `normalizer`'s result for it."""
    tops, top, total = sums
    dloss = tl.where(ignored, 0.0, dloss)
    scale = tl.where(ignored, 0.0, exp(tops - top) / total * dloss)
    for piece in tl.static_range(plan.first, plan.tiles):
        dx = terms(xs, target, piece, plan, tops, total) * scale
        is_label = past(label.to(tl.int32), target, piece, plan) == 0
        store(target, piece, plan, tl.where(is_label, dx - dloss, dx))


@triton.jit(do_not_specialize=["count", "width", "stride", "ignore_index"])
def cross_entropy_kernel(
    x_ptr,
    labels_ptr,
    dloss_ptr,
    loss_ptr,
    dx_ptr,
    partials_ptr,
    count,
    width,
    stride,
    ignore_index,
    plan: tl.constexpr,
):
    target = locate(x_ptr if dx_ptr is None else dx_ptr, count, plan, width)
    source = beside(target, x_ptr, stride)
    label = tl.load(labels_ptr + target.index, target.live, 0)
    dloss = 1.0 if dloss_ptr is None else tl.load(dloss_ptr + target.index, target.live, 0.0)
    xs = hold(source, plan)
    meeting = meet(partials_ptr, plan)
    ignored, known = label == ignore_index, (label >= 0) & (label < target.width)
    if loss_ptr is not None:
        chosen = tl.load(x_ptr + source.offset + label, known & target.live, float("nan"))

    tops, top, total = normalizer(xs, source, meeting, plan)
    if loss_ptr is not None:
        loss = top - chosen.to(tl.float32) + tl.log(total)
        store_scalar(loss_ptr, target, plan, tl.where(ignored, 0.0, loss))
    if dx_ptr is not None:
        dloss = tl.where(known, dloss, float("nan"))
        store_gradient(xs, target, (tops, top, total), label, ignored, dloss, plan)


def _prepare(
    x: Tensor, labels: Tensor, dx: Tensor | None, ignore_index: int, contiguous: bool, exact: bool
) -> Prepared:
    count, width, stride = rows_of("x", x)
    check_like("labels", labels, (count,), x, torch.int64)
    if count and not width:
        raise ValueError("x must have at least one column")
    check_ignore_index(ignore_index)
    rows = describe_rows(count, width, stride, contiguous, x, x if dx is None else dx, exact=exact)
    plan = plan_rows(holding(rows), rows)
    return prepare_rows(cross_entropy_kernel, plan, count, width, stride, ignore_index)


def prepare_cross_entropy(
    x: Tensor, labels: Tensor, loss: Tensor, ignore_index: int, exact: bool
) -> Prepared:
    check_leading("x", x, 2)
    run = _prepare(x, labels, None, ignore_index, True, exact)
    return lambda x, labels, loss: run(x, labels, None, loss, None)


def prepare_cross_entropy_backward(
    dloss: Tensor, x: Tensor, labels: Tensor, dx: Tensor, ignore_index: int, exact: bool
) -> Prepared:
    check_like("dloss", dloss, labels.shape, x, torch.float32)
    run = _prepare(x, labels, dx, ignore_index, True, exact)
    return lambda dloss, x, labels, dx: run(x, labels, dloss, None, dx)


def launch_cross_entropy(
    x: Tensor,
    labels: Tensor,
    dloss: Tensor | None,
    loss: Tensor | None,
    dx: Tensor | None,
    ignore_index: int,
    contiguous: bool,
) -> None:
    """Fill whichever of `loss` and `dx` is given. A `dloss` of None stands for 1."""
    x, labels = with_dense_rows(x), labels.contiguous()
    _prepare(x, labels, dx, ignore_index, contiguous, exact=True)(x, labels, dloss, loss, dx)


def cross_entropy_backward(
    dloss: Tensor,
    x: Tensor,
    labels: Tensor,
    *,
    ignore_index: int = IGNORED,
    contiguous: bool = True,
) -> Tensor:
    check_leading("x", x, 2)
    dloss, dx = operand("dloss", dloss, x.shape[:1], x, torch.float32), output(None, x.shape, x)
    launch_cross_entropy(x, labels, dloss, None, dx, ignore_index, contiguous)
    return dx


def cross_entropy(
    x: Tensor,
    labels: Tensor,
    *,
    out: Tensor | None = None,
    ignore_index: int = IGNORED,
    contiguous: bool = True,
) -> Tensor:
    if is_tracked(x):
        params = {"ignore_index": ignore_index, "contiguous": contiguous}
        forward = partial(cross_entropy, out=out, **params)
        return track(forward, partial(cross_entropy_backward, **params), (x, labels), saved=(0, 1))
    check_leading("x", x, 2)
    out = output(out, x.shape[:1], x, torch.float32)
    launch_cross_entropy(x, labels, None, out, None, ignore_index, contiguous)
    return out
