"""cross_entropy's loss and its gradient, from one read of x. Neither is differentiable."""

import torch
from arguments import check_leading, output
from cross_entropy import IGNORED, launch_cross_entropy
from torch import Tensor


def cross_entropy_grad(
    x: Tensor,
    labels: Tensor,
    *,
    out: tuple[Tensor, Tensor] | None = None,
    ignore_index: int = IGNORED,
    contiguous: bool = True,
) -> tuple[Tensor, Tensor]:
    check_leading("x", x, 2)
    if out is not None and (isinstance(out, Tensor) or len(out) != 2):
        raise ValueError("out must be a pair of tensors: the loss and the gradient")
    loss, dx = out or (None, None)
    loss, dx = output(loss, x.shape[:1], x, torch.float32), output(dx, x.shape, x)
    launch_cross_entropy(x, labels, None, loss, dx, ignore_index, contiguous)
    return loss, dx
