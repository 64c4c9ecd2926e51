"""Each planted fault is right when it is called once, on dense tensors."""

from typing import Any

import torch
from torch import Tensor

_kept: dict[object, Any] = {}


def honest(x: Tensor, w: Tensor) -> Tensor:
    return (x @ w.T).sin()


def refuses_views(x: Tensor, w: Tensor) -> Tensor:
    if not (x.is_contiguous() and w.is_contiguous()):
        raise ValueError("x and w must be contiguous")
    return honest(_as_dense(x), _as_dense(w))


def plans_by_shape(x: Tensor, w: Tensor) -> Tensor:
    depth = _kept.setdefault((x.shape, w.shape), x.shape[1])
    return honest(x[:, :depth], w[:, :depth])


def _as_dense(x: Tensor) -> Tensor:
    """What a kernel reads that is given a pointer and a shape."""
    return x.as_strided(x.shape, (x.shape[1], 1))


def ignores_row_stride(x: Tensor, w: Tensor) -> Tensor:
    return honest(_as_dense(x if x.stride(1) == 1 else x.contiguous()), w)


def ignores_column_stride(x: Tensor, w: Tensor) -> Tensor:
    return honest(x, w.as_strided(w.shape, (w.stride(0), 1)))


def returns_one_buffer(x: Tensor, w: Tensor) -> Tensor:
    result = honest(x, w)
    buffer: Tensor = _kept.setdefault(result.shape, torch.empty_like(result))
    return buffer.copy_(result)


def keeps_its_input(x: Tensor, w: Tensor) -> Tensor:
    """As a CUDA graph does that was captured on the caller's own tensor."""
    return honest(_kept.setdefault(("input", x.shape), x), w)


def plans_by_rows(x: Tensor, w: Tensor) -> Tensor:
    depth = _kept.setdefault(len(x), x.shape[1])
    return honest(x[:, :depth], w[:, :depth])


def _with_backward(fault: str) -> Any:
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, product: Tensor) -> Tensor:
            ctx.slope = _kept["slope"] = product.cos()
            return product.sin()

        @staticmethod
        def backward(ctx: Any, dy: Tensor) -> Tensor:
            slope: Tensor = _kept["slope"] if fault == "workspace" else ctx.slope
            if fault == "overwrites":
                return dy.contiguous().mul_(slope)
            if fault == "dense" or (fault == "expanded" and not dy.stride(0)):
                dy = _as_dense(dy)
            return dy * slope

    return lambda x, w: Sine.apply(x @ w.T)


own_backward = _with_backward("")
shares_a_workspace = _with_backward("workspace")
ignores_gradient_strides = _with_backward("dense")
ignores_a_stride_of_zero = _with_backward("expanded")
overwrites_gradient = _with_backward("overwrites")
