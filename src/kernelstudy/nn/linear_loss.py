"""A linear layer and its cross-entropy as one operator, with its gradients.

For a sum or a mean, the forward pass also computes the gradients, and the backward pass only scales
them. With `reduction="none"` or float16, the backward pass computes the logits a second time.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelstudy.nn.launchers import launcher
from kernelstudy.nn.library import aliases, by_torch
from kernelstudy.nn.operators import define, is_bare, like

_NONE_WANTED = [False, False, False]


def _run(x: Tensor, *others: Any) -> list[Tensor]:
    with torch.cuda.device(x.get_device()):
        found = launcher("linear_cross_entropy:linear_losses")(x, *others)
    return [tensor for tensor in found if tensor is not None]


def _allocate(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    labels: Tensor,
    dloss: Tensor | None,
    wanted: Sequence[bool],
    ignore_index: int,
) -> list[Tensor]:
    gradients = [like(tensor) for tensor, asked in zip((x, w, b), wanted, strict=True) if asked]
    return [x.new_empty(x.shape[:1], dtype=torch.float32), *gradients]


# Returns each row's loss, followed by whichever of dx, dw and db are `wanted`.
_LINEAR_LOSSES = define(
    "linear_losses(Tensor x, Tensor w, Tensor? b, Tensor labels, Tensor? dloss, bool[] wanted, "
    "int ignore_index) -> Tensor[]",
    _run,
    _allocate,
)


def _divisor(labels: Tensor, ignore_index: int, reduction: str) -> Tensor:
    if reduction == "mean":
        return (labels != ignore_index).sum()
    return labels.new_ones(())


def _reduced(losses: Tensor, divisor: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() / divisor


class _LinearLoss(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        w: Tensor,
        b: Tensor | None,
        labels: Tensor,
        wanted: list[bool],
        ignore_index: int,
        reduction: str,
    ) -> Tensor:
        divisor = _divisor(labels, ignore_index, reduction)
        # In float16, leave the gradients to the backward pass: its dloss carries the loss scale,
        # which keeps small gradients from underflowing.
        if any(wanted) and reduction != "none" and x.dtype != torch.float16:
            dloss = (1 / divisor.float()).expand(labels.shape)
            losses, *ctx.found = _LINEAR_LOSSES(x, w, b, labels, dloss, wanted, ignore_index)
        else:
            losses, *ctx.found = _LINEAR_LOSSES(x, w, b, labels, None, _NONE_WANTED, ignore_index)
        ctx.save_for_backward(x, w, b, labels, divisor)
        ctx.wanted, ctx.ignore_index = wanted, ignore_index
        return _reduced(losses, divisor, reduction)

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            x, w, b, labels, divisor = aliases(ctx)
            logits = functional.linear(x, w, b).float()
            losses = functional.cross_entropy(
                logits, labels, ignore_index=ctx.ignore_index, reduction="none"
            )
            gradients = by_torch(losses, (dloss / divisor).expand(labels.shape), x, w, b)
        else:
            found = iter(_gradients(ctx, dloss))
            gradients = [next(found) if asked else None for asked in ctx.wanted]
        return *gradients, None, None, None, None


def _gradients(ctx: Any, dloss: Tensor) -> list[Tensor]:
    found: list[Tensor] = ctx.found
    if not found:
        x, w, b, labels, divisor = ctx.saved_tensors
        seeds = (dloss / divisor).expand(labels.shape)
        return list(_LINEAR_LOSSES(x, w, b, labels, seeds, ctx.wanted, ctx.ignore_index)[1:])
    if not is_bare(dloss):
        return [(gradient * dloss).to(gradient.dtype) for gradient in found]
    ctx.found = []  # the caller takes these gradients, so a second backward pass recomputes them
    with torch.cuda.device(dloss.get_device()):
        launcher("linear_cross_entropy:scale_in_place")(found, dloss)
    return found


def linear_loss(
    x: Tensor, w: Tensor, b: Tensor | None, labels: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    """The loss, in float32. x, w and b must have one dtype."""
    tracks = torch.is_grad_enabled()
    wanted = [tracks and tensor is not None and tensor.requires_grad for tensor in (x, w, b)]
    return _LinearLoss.apply(x, w, b, labels, wanted, ignore_index, reduction)
