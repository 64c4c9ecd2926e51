"""Send each call to a kernel where one can serve it, and to torch otherwise."""

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelstudy.nn.library import CROSS_ENTROPY, LAYERNORM, RMSNORM, SOFTMAX, SWIGLU
from kernelstudy.nn.linear_loss import linear_loss
from kernelstudy.nn.operators import RowOperator
from kernelstudy.nn.serving import (
    DTYPES,
    is_autocast,
    is_beside,
    is_served,
    keeps_type,
    result_type,
)

_WIDEST_ROW = 2**30
_FLOAT32_EPS = torch.finfo(torch.float32).eps
_IGNORED = -100
_REDUCTIONS = ("none", "sum", "mean")
_TORCH_LINEAR_LOSS = getattr(functional, "linear_cross_entropy", None)  # from torch 2.13


def _norm(
    operator: RowOperator,
    name: str,
    x: Tensor,
    shape: Sequence[int],
    eps: float,
    *weights: Tensor | None,
) -> Tensor | None:
    """Run a norm's kernel, or return None if it cannot take the call.

    `name` is the name of torch's operator, used to look up its autocast rule.
    """
    if not (isinstance(shape, tuple | list) and shape and is_served(x) and eps >= 0):
        return None
    shape, dtype, eps = tuple(shape), x.dtype, float(eps)
    width = math.prod(shape)
    if x.shape[-len(shape) :] != shape or width > _WIDEST_ROW:
        return None
    is_ready = len(shape) == 1  # no view or cast is needed; each would cost microseconds
    for weight in weights:
        if weight is None:
            is_ready = False
        elif not is_beside(weight, x) or weight.shape != shape:
            return None
        elif weight.dtype != dtype:
            if not (is_autocast(x) and weight.dtype in DTYPES):
                return None
            is_ready = False
    result = result_type(name, x)
    if is_ready and result == dtype:
        return operator(x, *weights, eps)

    is_mixed = any(weight is not None and weight.dtype != dtype for weight in weights)
    rows = x.flatten(-len(shape)).to(torch.float32 if is_mixed else result)
    flat = [
        rows.new_full((width,), default) if weight is None else weight.flatten().to(rows.dtype)
        for weight, default in zip(weights, (1, 0), strict=False)
    ]
    y = operator(rows, *flat, eps).to(result)
    return y.view(x.shape) if len(shape) > 1 else y


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`."""
    epsilon = _FLOAT32_EPS if eps is None else eps
    y = None
    has_weight = isinstance(weight, Tensor) and weight.shape == normalized_shape
    if has_weight and keeps_type("rms_norm", input):
        y = RMSNORM.repeat((input, weight), epsilon)
    if y is None:
        y = _norm(RMSNORM, "rms_norm", input, normalized_shape, epsilon, weight)
    return functional.rms_norm(input, normalized_shape, weight, eps) if y is None else y


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    y = None
    has_weight = isinstance(weight, Tensor) and weight.shape == normalized_shape
    if has_weight and keeps_type("layer_norm", input):
        y = LAYERNORM.repeat((input, weight, bias), eps)
    if y is None:
        y = _norm(LAYERNORM, "layer_norm", input, normalized_shape, eps, weight, bias)
    return functional.layer_norm(input, normalized_shape, weight, bias, eps) if y is None else y


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.nn.functional.softmax`."""
    is_tensor = isinstance(input, Tensor)  # torch.fx passes a proxy, whose shape is unknown
    if is_tensor and (dim == -1 or dim == input.ndim - 1):
        result = result_type("softmax.int", input) if dtype is None else dtype
        if (y := SOFTMAX.repeat((input,), result)) is not None:
            return y
        has_rows = is_served(input) and input.ndim > 0 and input.shape[-1] <= _WIDEST_ROW
        if has_rows and result in (input.dtype, torch.float32):
            return SOFTMAX(input, result)
    return functional.softmax(input, dim, _stacklevel + 1, dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, which keeps only its two inputs for the backward pass."""
    if (y := SWIGLU.repeat((gate, up))) is not None:
        return y
    has_rows = is_served(gate) and gate.ndim > 0
    if has_rows and is_beside(up, gate) and (up.shape, up.dtype) == (gate.shape, gate.dtype):
        return SWIGLU(gate, up)
    return functional.silu(gate) * up


def _are_labels(target: Tensor, x: Tensor) -> bool:
    return is_beside(target, x) and target.dtype == torch.int64 and target.shape == x.shape[:1]


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = _IGNORED,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`, but a label outside the classes gives NaN."""
    if not (
        (weight is None and size_average is None and reduce is None and label_smoothing == 0)
        and reduction in _REDUCTIONS
        and (is_served(input) and input.ndim == 2 and input.shape[1] <= _WIDEST_ROW)
        and _are_labels(target, input)
    ):
        return functional.cross_entropy(
            input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
        )
    loss = CROSS_ENTROPY(input, target, index(ignore_index))
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        loss = loss / (target != ignore_index).sum()
    return loss if is_autocast(input) else loss.to(input.dtype)


def _is_served_linear(x: Tensor, w: Tensor, b: Tensor | None) -> bool:
    if not (is_served(x) and x.ndim == 2 and is_beside(w, x) and w.shape[1:] == x.shape[1:]):
        return False
    if b is not None and not (is_beside(b, x) and b.shape == w.shape[:1]):
        return False
    dtypes = DTYPES if is_autocast(x) else (x.dtype,)
    return bool(
        0 < len(w) <= _WIDEST_ROW and w.dtype in dtypes and (b is None or b.dtype in dtypes)
    )


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """As `torch.nn.functional.linear_cross_entropy`, but a label outside the classes gives NaN.

    `options` tell torch how to take the rows in chunks, and so matter only where torch is called.
    """
    x, w, b = input, linear_weight, linear_bias
    ignored = _IGNORED if ignore_index is None else ignore_index
    is_plain_loss = weight is None and label_smoothing == 0 and reduction in _REDUCTIONS
    if is_plain_loss and _is_served_linear(x, w, b) and _are_labels(target, x):
        if not is_autocast(x):
            return linear_loss(x, w, b, target, ignored, reduction).to(x.dtype)
        dtype = torch.get_autocast_dtype(x.device.type)
        b = None if b is None else b.to(dtype)
        return linear_loss(x.to(dtype), w.to(dtype), b, target, ignored, reduction)

    keywords = {"weight": weight, "reduction": reduction, "label_smoothing": label_smoothing}
    if _TORCH_LINEAR_LOSS:
        return _TORCH_LINEAR_LOSS(
            x, w, target, linear_bias=b, ignore_index=ignore_index, options=options, **keywords
        )
    if x.ndim not in (1, 2):
        raise RuntimeError(f"input must have 1 or 2 dimensions, not the shape {tuple(x.shape)}")
    logits = functional.linear(x, w.flatten(0, -2), None if b is None else b.flatten())
    logits = logits.unflatten(-1, w.shape[:-1])
    return functional.cross_entropy(logits, target, ignore_index=ignored, **keywords)
