from typing import Any

import torch
from torch import Tensor


class Softcap(torch.autograd.Function):
    """Saves only its inputs, and takes the tanh again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, cap: float) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.cap = cap
        return (x / cap).tanh_().mul_(cap * w)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        x, w = ctx.saved_tensors
        t = (x / ctx.cap).tanh_()
        dw = (dy * t).sum(0).mul_(ctx.cap)
        return t.square_().neg_().add_(1).mul_(dy).mul_(w), dw, None


def softcap(x: Tensor, w: Tensor, cap: float) -> Tensor:
    return Softcap.apply(x, w, cap)
