"""The cross-entropy of the logits x · wᵀ + b, which never exist all at once.

The rows are taken in chunks. cuBLAS gives a chunk's logits, a kernel turns them into their gradient
in place, and cuBLAS multiplies that into dx and dw. So the gradients come with the loss, from three
products, and the backward pass only scales them.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from arguments import check_ignore_index, check_leading, check_like, output
from cross_entropy import IGNORED, store_gradient
from gradients import is_tracked, track
from launches import launch, prepare_rows
from plans import describe_rows, plan_rows
from reductions import meet
from rows import hold, locate, store_scalar
from schedules import holding
from softmax_held import normalizer
from torch import Tensor

PADDING = 64  # a row of logits is padded to a multiple of this many columns
CHUNK_BYTES = 300 * 2**20
PRODUCT_ROWS = 256  # a chunk's rows are rounded up to a multiple of this, the tallest GEMM tile
ROUNDED_SUMS = 4  # with more chunks, dw is summed in float32
PICKED_ROWS, SCALED_ELEMENTS = 32, 16384  # in a program


@triton.jit(do_not_specialize=["count"])
def pick_kernel(
    logits_ptr,
    labels_ptr,
    chosen_ptr,
    count,
    classes,
    width,
    ROWS: tl.constexpr,
    PADDING: tl.constexpr,
):
    """Save each label's logit before the gradient overwrites it, and fill the padding with -inf."""
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    starts, live = logits_ptr + index * width, index < count
    label = tl.load(labels_ptr + index, live, -1)
    chosen = tl.load(starts + label, (label >= 0) & (label < classes), float("nan"))
    tl.store(chosen_ptr + index, chosen.to(tl.float32), live)
    padding = classes + tl.arange(0, PADDING)[None, :]
    hidden = tl.full((ROWS, PADDING), float("-inf"), tl.float32)
    tl.store(starts[:, None] + padding, hidden, live[:, None] & (padding < width))


@triton.jit(do_not_specialize=["count", "classes", "ignore_index"])
def linear_loss_kernel(
    logits_ptr,
    labels_ptr,
    dloss_ptr,
    loss_ptr,
    partials_ptr,
    count,
    classes,
    ignore_index,
    plan: tl.constexpr,
):
    """Replace the label's logit in `loss_ptr` with the row's loss.

    With a `dloss_ptr`, also replace the logits with their gradient.
    """
    row = locate(logits_ptr, count, plan)
    label = tl.load(labels_ptr + row.index, row.live, 0)
    chosen = tl.load(loss_ptr + row.index, row.live, 0.0)
    dloss = 0.0 if dloss_ptr is None else tl.load(dloss_ptr + row.index, row.live, 0.0)
    xs = hold(row, plan)
    tops, top, total = normalizer(xs, row, meet(partials_ptr, plan), plan)
    ignored = label == ignore_index
    store_scalar(loss_ptr, row, plan, tl.where(ignored, 0.0, top - chosen + tl.log(total)))
    if dloss_ptr is not None:
        dloss = tl.where((label >= 0) & (label < classes), dloss, float("nan"))
        store_gradient(xs, row, (tops, top, total), label, ignored, dloss, plan)


@triton.jit
def scale_kernel(values_ptr, factor_ptr, size, BLOCK: tl.constexpr):
    """Scale in place, unless the factor is 1, as is usual. Testing that on the host would sync."""
    factor = tl.load(factor_ptr).to(tl.float32)
    if factor != 1.0:
        places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(values_ptr + places, places < size).to(tl.float32)
        tl.store(values_ptr + places, values * factor, places < size)


def scale_in_place(gradients: Sequence[Tensor | None], factor: Tensor) -> None:
    for values in gradients:
        if values is not None:
            size = values.numel()
            programs = -(-size // SCALED_ELEMENTS)
            launch(scale_kernel, programs, (values, factor), (size, SCALED_ELEMENTS), num_warps=16)


def _chunk_rows(count: int, features: int, row_bytes: int) -> int:
    """The rows in a chunk.

    Every chunk reads w twice and rewrites dw. To repay that, its logits may exceed CHUNK_BYTES, up
    to about 1.5 times the size of w.
    """
    most = max(CHUNK_BYTES // row_bytes, 3 * features // 2, 1)
    chunks = -(-count // most)
    return min(count, -(-count // (chunks * PRODUCT_ROWS)) * PRODUCT_ROWS)


def _spans(classes: int) -> list[slice]:
    """Split the classes into a multiple of PADDING and the few left over, for separate products.

    cuBLAS takes four times as long over an odd number of classes. The few come last: a BLAS may add
    each term directly to dx, and a label's large term would then swamp all the later ones.
    """
    whole = classes // PADDING * PADDING
    return [span for span in (slice(0, whole), slice(whole, classes)) if span.start < span.stop]


def _replace_logits(
    logits: Tensor,
    labels: Tensor,
    dloss: Tensor | None,
    loss: Tensor,
    classes: int,
    ignore_index: int,
) -> None:
    count, width = logits.shape
    sizes = (count, classes, width, PICKED_ROWS, PADDING)
    launch(pick_kernel, -(-count // PICKED_ROWS), (logits, labels, loss), sizes)
    rows = describe_rows(count, width, width, True, logits)
    plan = plan_rows(holding(rows), rows)
    run = prepare_rows(linear_loss_kernel, plan, count, classes, ignore_index)
    run(logits, labels, dloss, loss)


def _add_product(total: Tensor, left: Tensor, right: Tensor, is_first: bool) -> None:
    beta = 0 if is_first else 1
    if total.dtype == left.dtype:
        total.addmm_(left, right, beta=beta)
    elif total.is_cuda:
        torch.addmm(total, left, right, beta=beta, out_dtype=total.dtype, out=total)
    else:  # Triton's interpreter: torch has no mixed product on a CPU
        total.addmm_(left.float(), right.float(), beta=beta)


def _check(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    labels: Tensor,
    dloss: Tensor | None,
    ignore_index: int,
    chunk: int | None,
) -> None:
    check_leading("x", x, 2)
    check_like("w", w, (len(w), x.shape[1]), x)
    if not (x.numel() and w.numel()):
        raise ValueError("x and w must not be empty")
    if b is not None:
        check_like("b", b, w.shape[:1], x)
    check_like("labels", labels, x.shape[:1], x, torch.int64)
    if dloss is not None:
        check_like("dloss", dloss, x.shape[:1], x, torch.float32)
    check_ignore_index(ignore_index)
    if chunk is not None and (type(chunk) is not int or chunk < 1):
        raise ValueError(f"chunk must be a positive number of rows, not {chunk!r}")


def linear_losses(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    labels: Tensor,
    dloss: Tensor | None,
    wanted: Sequence[bool],
    ignore_index: int,
    chunk: int | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Each row's float32 loss, and those of dx, dw and db that are `wanted`.

    `dloss` is the gradient of each row's loss, in float32, and is None if nothing is wanted.
    """
    _check(x, w, b, labels, dloss, ignore_index, chunk)
    (count, features), classes = x.shape, len(w)
    width = -(-classes // PADDING) * PADDING
    chunk = min(count, chunk or _chunk_rows(count, features, width * x.itemsize))
    labels, dloss = labels.contiguous(), None if dloss is None else dloss.contiguous()
    sum_type = torch.float32 if count > ROUNDED_SUMS * chunk else w.dtype
    loss = x.new_empty(count, dtype=torch.float32)
    dx = x.new_empty(x.shape) if wanted[0] else None
    dw = w.new_empty(w.shape, dtype=sum_type) if wanted[1] else None
    db = w.new_zeros(width, dtype=torch.float32) if wanted[2] else None
    padded = x.new_empty((chunk, width))
    # cuBLAS may split dx's long sum over the classes, and round each part to its result's dtype.
    sums = x.new_empty((chunk, features), dtype=torch.float32) if wanted[0] else None
    spans = _spans(classes)
    weights = [w[span] for span in spans]
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        inputs, padded = x[rows], padded[: count - start]
        logits = [padded[:, span] for span in spans]
        for span, weight, part in zip(spans, weights, logits, strict=True):
            if b is None:
                torch.mm(inputs, weight.T, out=part)
            else:
                torch.addmm(b[span], inputs, weight.T, out=part)
        seeds = None if dloss is None else dloss[rows]
        _replace_logits(padded, labels[rows], seeds, loss[rows], classes, ignore_index)
        for span, weight, part in zip(spans, weights, logits, strict=True):
            if sums is not None:
                _add_product(sums[: len(inputs)], part, weight, is_first=span is spans[0])
            if dw is not None:
                _add_product(dw[span], part.T, inputs, is_first=start == 0)
        if dx is not None and sums is not None:
            dx[rows] = sums[: len(inputs)]
        if db is not None:
            db += padded.sum(0, dtype=torch.float32)
    del padded, logits, part, sums  # before dw is rounded into a new tensor
    dw = None if dw is None else dw.to(w.dtype)
    db = None if db is None else db[:classes].to(w.dtype)
    return loss, dx, dw, db


def linear_cross_entropy(
    x: Tensor,
    w: Tensor,
    labels: Tensor,
    *,
    out: Tensor | None = None,
    ignore_index: int = IGNORED,
    chunk: int | None = None,
) -> Tensor:
    """The sum of the rows' losses, in float32."""
    wanted, early = (x.requires_grad, w.requires_grad, False), []

    def solve(dloss: Tensor | None) -> tuple[Tensor | None, ...]:
        seeds = None if dloss is None else dloss.expand(len(x))
        asked = (False, False, False) if dloss is None else wanted
        return linear_losses(x, w, None, labels, seeds, asked, ignore_index, chunk)[:3]

    def total(losses: Tensor) -> Tensor:
        return torch.sum(losses, 0, out=output(out, (), x, torch.float32))

    def forward(*_: Tensor) -> Tensor:
        if x.dtype == torch.float16:  # only the real dloss keeps small gradients from underflowing
            return total(solve(None)[0])
        losses, *gradients = solve(x.new_ones((), dtype=torch.float32))
        early.append(tuple(gradients))
        return total(losses)

    def backward(dloss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        if not early:
            return solve(dloss)[1:]
        scale_in_place(gradients := early.pop(), dloss)
        return gradients

    if is_tracked(x, w):
        return track(forward, backward, (x, w, labels), saved=(0, 1, 2))
    return total(solve(None)[0])
