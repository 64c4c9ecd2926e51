"""Send a launcher's call through autograd, but only if an input asks for a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Forward = Callable[..., Tensor]
Backward = Callable[..., Tensor | tuple[Tensor, ...]]
OUTPUT = -1


def is_tracked(*inputs: Tensor) -> bool:
    for tensor in inputs:
        if tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def track(
    forward: Forward,
    backward: Backward,
    inputs: tuple[Tensor, ...],
    saved: tuple[int, ...],
) -> Tensor:
    """Return `forward(*inputs)`, with `backward` registered in autograd as its gradient.

    `saved` holds the indices of the inputs to keep for the backward pass; OUTPUT keeps the output.
    `backward` takes the output's gradient and then those tensors. It returns the inputs' gradients
    in order, and may leave off trailing inputs that have none.
    """
    return _Tracked.apply(forward, backward, saved, *inputs)


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, forward: Forward, backward: Backward, saved: tuple[int, ...], *inputs: Tensor
    ) -> Tensor:
        output = forward(*inputs).detach()  # a caller's `out` keeps no history, and can be reused
        ctx.save_for_backward(*[(*inputs, output)[i] for i in saved])
        ctx.rule = backward
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.rule(gradient, *ctx.saved_tensors)
        found = (None, None, None, *(found if isinstance(found, tuple) else (found,)))
        return found + (None,) * (len(ctx.needs_input_grad) - len(found))
