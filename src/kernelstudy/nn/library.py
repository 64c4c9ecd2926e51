"""The row kernels as operators, with their gradients.

The backward kernels have no derivatives of their own. So with `create_graph=True`, the gradients
are computed by torch's operators instead.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelstudy.nn.operators import RowOperator, like


def _like_as(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return like(x) if dtype == x.dtype else x.new_empty(x.shape, dtype=dtype)


RMSNORM = RowOperator(
    "rmsnorm(Tensor x, Tensor w, float eps) -> Tensor",
    "rmsnorm:prepare_rmsnorm",
    like,
    keywords=["eps"],
    strided_inputs=1,
)
LAYERNORM = RowOperator(
    "layernorm(Tensor x, Tensor w, Tensor b, float eps) -> Tensor",
    "layernorm:prepare_layernorm",
    like,
    keywords=["eps"],
    strided_inputs=1,
)
# A softmax's width often grows with the sequence, so only the first width seen gets a kernel
# compiled for exactly that width. The other operators' widths are fixed by a model's weights.
SOFTMAX = RowOperator(
    "softmax(Tensor x, ScalarType? dtype=None) -> Tensor",
    "softmax:prepare_softmax",
    _like_as,
    exact_widths=1,
    strided_inputs=1,
)
CROSS_ENTROPY = RowOperator(
    "cross_entropy(Tensor x, Tensor labels, int ignore_index) -> Tensor",
    "cross_entropy:prepare_cross_entropy",
    lambda x, *_: x.new_empty(x.shape[:1], dtype=torch.float32),
    keywords=["ignore_index"],
    strided_inputs=1,
)
SWIGLU = RowOperator(
    "swiglu(Tensor x, Tensor u) -> Tensor", "swiglu:prepare_swiglu", like, strided_inputs=2
)
_RMSNORM_BACKWARD = RowOperator(
    "rmsnorm_backward(Tensor dy, Tensor x, Tensor w, float eps) -> (Tensor, Tensor)",
    "norm_backward:prepare_norm_backward",
    lambda dy, x, w, eps: (like(x), like(w)),
    keywords=["eps"],
)
_LAYERNORM_BACKWARD = RowOperator(
    "layernorm_backward(Tensor dy, Tensor x, Tensor w, float eps) -> (Tensor, Tensor, Tensor)",
    "norm_backward:prepare_norm_backward",
    lambda dy, x, w, eps: (like(x), like(w), like(w)),
    keywords=["eps"],
)
_SOFTMAX_BACKWARD = RowOperator(
    "softmax_backward(Tensor dy, Tensor y, ScalarType? dtype=None) -> Tensor",
    "softmax_backward:prepare_softmax_backward",
    lambda dy, y, dtype=None: _like_as(y, dtype),
    exact_widths=1,
)
_CROSS_ENTROPY_BACKWARD = RowOperator(
    "cross_entropy_backward(Tensor dloss, Tensor x, Tensor labels, int ignore_index) -> Tensor",
    "cross_entropy:prepare_cross_entropy_backward",
    lambda dloss, x, *_: like(x),
    keywords=["ignore_index"],
)
_SWIGLU_BACKWARD = RowOperator(
    "swiglu_backward(Tensor dy, Tensor x, Tensor u) -> (Tensor, Tensor)",
    "swiglu:prepare_swiglu_backward",
    lambda dy, x, u: (like(x), like(u)),
    strided_inputs=3,
)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _save_two_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[1])
    ctx.scalar = inputs[-1]


def _save_output(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.dtype = inputs[0].dtype


def by_torch(output: Tensor, gradient: Tensor, *inputs: Tensor | None) -> list[Tensor | None]:
    """The gradients of the `inputs` that need one, from autograd, so they are differentiable."""
    asks = [tensor is not None and tensor.requires_grad for tensor in inputs]
    wanted = [tensor for tensor, asked in zip(inputs, asks, strict=True) if asked]
    found = iter(torch.autograd.grad(output, wanted, gradient, create_graph=True) if wanted else ())
    return [next(found) if asked else None for asked in asks]


def aliases(ctx: Any) -> list[Any]:
    """New views of the saved tensors, so that if w was computed from x, dx leaves out that path."""
    return [tensor if tensor is None else tensor.view_as(tensor) for tensor in ctx.saved_tensors]


def _rmsnorm_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return *_RMSNORM_BACKWARD(dy, *ctx.saved_tensors, ctx.scalar), None
    x, w = aliases(ctx)
    return *by_torch(functional.rms_norm(x, w.shape, w, ctx.scalar), dy, x, w), None


def _layernorm_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return *_LAYERNORM_BACKWARD(dy, *ctx.saved_tensors, ctx.scalar), None
    x, w = aliases(ctx)
    y = functional.layer_norm(x, w.shape, w, None, ctx.scalar)
    return *by_torch(y, dy, x, w), dy.sum_to_size(w.shape), None


def _softmax_gradient(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (y,) = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return _SOFTMAX_BACKWARD(dy, y, ctx.dtype), None
    return (y * (dy - (y * dy).sum(-1, keepdim=True))).to(ctx.dtype), None


def _cross_entropy_gradient(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
    x, labels = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return _CROSS_ENTROPY_BACKWARD(dloss, x, labels, ctx.scalar), None, None
    loss = functional.cross_entropy(x.float(), labels, ignore_index=ctx.scalar, reduction="none")
    return *by_torch(loss, dloss, x), None, None


def _swiglu_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return tuple(_SWIGLU_BACKWARD(dy, *ctx.saved_tensors))
    x, u = aliases(ctx)
    return tuple(by_torch(functional.silu(x) * u, dy, x, u))


RMSNORM.differentiate(_save_two_inputs, _rmsnorm_gradients)
LAYERNORM.differentiate(_save_two_inputs, _layernorm_gradients)
SOFTMAX.differentiate(_save_output, _softmax_gradient)
CROSS_ENTROPY.differentiate(_save_two_inputs, _cross_entropy_gradient)
SWIGLU.differentiate(_save_inputs, _swiglu_gradients)
