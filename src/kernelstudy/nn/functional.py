"""Send each call to a kernel where one can serve it, and to torch otherwise."""

import importlib.util
import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kernelstudy.base import torch_private
from kernelstudy.nn.library import OPS

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_WIDEST_ROW = 2**30
_HAS_TRITON = importlib.util.find_spec("triton") is not None and torch.version.hip is None
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_is_transformed = torch_private.transform_detector()


def _is_plain(tensor: Tensor, device: torch.device) -> bool:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return type(tensor) in (Tensor, torch.nn.Parameter) and dense and tensor.device == device


def _is_served(x: Tensor, dims: int) -> bool:
    """Whether the kernels take `x` as rows of its last `dims` dimensions."""
    if not (_HAS_TRITON and (x.is_cuda or (_INTERPRETED and x.is_cpu))):
        return False
    # The operators have no rules for vmap or for forward derivatives.
    if _is_transformed():
        return False
    if not _is_plain(x, x.device) or x.dtype not in _DTYPES or not 0 < dims <= x.ndim:
        return False
    return bool(x.numel() > 0 and math.prod(x.shape[-dims:]) <= _WIDEST_ROW)


def _is_recast(x: Tensor) -> bool:
    """Whether autocast may give the result another type."""
    return bool(x.dtype != torch.float32 and torch.is_autocast_enabled(x.device.type))


def _is_served_norm(x: Tensor, shape: Sequence[int], eps: float, *weights: Tensor | None) -> bool:
    if not isinstance(shape, tuple | list) or not _is_served(x, len(shape)) or _is_recast(x):
        return False
    for weight in weights:
        if weight is not None and not (
            _is_plain(weight, x.device) and weight.dtype == x.dtype and weight.shape == tuple(shape)
        ):
            return False
    return bool(x.shape[-len(shape) :] == tuple(shape) and eps >= 0)


def _flat(weight: Tensor | None, default: float, rows: Tensor) -> Tensor:
    return rows.new_full(rows.shape[1:], default) if weight is None else weight.flatten()


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`."""
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    if not _is_served_norm(input, normalized_shape, epsilon, weight):
        return functional.rms_norm(input, normalized_shape, weight, eps)
    rows = input.reshape(-1, math.prod(normalized_shape))
    return OPS.rmsnorm(rows, _flat(weight, 1, rows), epsilon).view(input.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    if not _is_served_norm(input, normalized_shape, eps, weight, bias):
        return functional.layer_norm(input, normalized_shape, weight, bias, eps)
    rows = input.reshape(-1, math.prod(normalized_shape))
    return OPS.layernorm(rows, _flat(weight, 1, rows), _flat(bias, 0, rows), eps).view(input.shape)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.nn.functional.softmax`."""
    along_rows = dim in (-1, input.ndim - 1) and dtype in (None, input.dtype)
    if not along_rows or not _is_served(input, 1) or _is_recast(input):
        return functional.softmax(input, dim, _stacklevel + 1, dtype)
    return OPS.softmax(input.reshape(-1, input.shape[-1])).view(input.shape)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`, but a label outside the classes gives NaN."""
    if not (
        (weight is None and size_average is None and reduce is None and label_smoothing == 0)
        and reduction in ("none", "sum", "mean")
        and (input.ndim == 2 and _is_served(input, 1))
        and _is_plain(target, input.device)
        and (target.dtype == torch.int64 and target.shape == input.shape[:1])
    ):
        return functional.cross_entropy(
            input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
        )
    loss = OPS.cross_entropy(input, target, ignore_index)
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        loss = loss / (target != ignore_index).sum()
    return loss if _is_recast(input) else loss.to(input.dtype)
