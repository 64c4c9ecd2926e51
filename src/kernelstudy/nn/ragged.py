"""Softmax and RMSNorm of rows that are packed in one vector, through the kernels or else torch.

Row r is values[offsets[r] : offsets[r + 1]]. Neither path reads an offset on the host.
"""

from typing import Any

import torch
from torch import Tensor

from kernelstudy.nn.library import by_torch
from kernelstudy.nn.operators import RowOperator, like
from kernelstudy.nn.serving import is_beside, is_served

_MOST_VALUES, _MOST_OFFSETS = 2**31 - 1, 2**31 - 33

SOFTMAX = RowOperator(
    "ragged_softmax(Tensor values, Tensor offsets) -> Tensor",
    "ragged_softmax:prepare_ragged_softmax",
    like,
)
RMSNORM = RowOperator(
    "ragged_rmsnorm(Tensor values, Tensor offsets, float eps) -> Tensor",
    "ragged_rmsnorm:prepare_ragged_rmsnorm",
    like,
    keywords=["eps"],
)
_SOFTMAX_BACKWARD = RowOperator(
    "ragged_softmax_backward(Tensor dy, Tensor y, Tensor offsets) -> Tensor",
    "ragged_softmax:prepare_ragged_softmax_backward",
    like,
)
_RMSNORM_BACKWARD = RowOperator(
    "ragged_rmsnorm_backward(Tensor dy, Tensor values, Tensor offsets, float eps) -> Tensor",
    "ragged_rmsnorm:prepare_ragged_rmsnorm_backward",
    like,
    keywords=["eps"],
)


class _Rows:
    """Row reductions in torch. Values before or after all rows count as two more rows."""

    def __init__(self, values: Tensor, offsets: Tensor) -> None:
        places = torch.arange(values.shape[0], device=values.device)
        self._row = torch.bucketize(places, offsets.contiguous(), right=True)
        self._count = offsets.shape[0] + 1
        self._outside = (self._row == 0) | (self._row == self._count - 1)
        # index_add adds one value at a time, so a long row's float32 sum would stop growing.
        self._dtype = torch.float32 if values.is_mps else torch.float64

    def cleared(self, x: Tensor) -> Tensor:
        return x.masked_fill(self._outside, 0)

    def widened(self, x: Tensor) -> Tensor:
        return self.cleared(x).to(self._dtype)

    def sum(self, x: Tensor) -> Tensor:
        """For each element, the sum of its row."""
        return x.new_zeros(self._count).index_add(0, self._row, x)[self._row]

    def max(self, x: Tensor) -> Tensor:
        lowest = x.new_full((self._count,), -torch.inf)
        return lowest.scatter_reduce(0, self._row, x, "amax")[self._row]


def _softmax_by_torch(values: Tensor, offsets: Tensor) -> Tensor:
    rows = _Rows(values, offsets)
    x = rows.widened(values)
    powers = (x - rows.max(x.detach())).exp()
    return rows.cleared(powers / rows.sum(powers)).to(values.dtype)


def _rmsnorm_by_torch(values: Tensor, offsets: Tensor, eps: float) -> Tensor:
    rows = _Rows(values, offsets)
    x = rows.widened(values)
    mean_square = rows.sum(x * x) / rows.sum(torch.ones_like(x))
    return rows.cleared(x * (mean_square + eps).rsqrt()).to(values.dtype)


def _save_output(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output, inputs[1])


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[1])
    ctx.eps = inputs[2]


def _softmax_gradient(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    y, offsets = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return _SOFTMAX_BACKWARD(dy, y, offsets), None
    rows = _Rows(y, offsets)
    products = rows.widened(y) * rows.widened(dy)
    return (products - y * rows.sum(products)).to(y.dtype), None


def _rmsnorm_gradient(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    values, offsets = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return _RMSNORM_BACKWARD(dy, values, offsets, ctx.eps), None, None
    return *by_torch(_rmsnorm_by_torch(values, offsets, ctx.eps), dy, values), None, None


SOFTMAX.differentiate(_save_output, _softmax_gradient)
RMSNORM.differentiate(_save_inputs, _rmsnorm_gradient)


def _for_the_kernels(values: Tensor, offsets: Tensor) -> Tensor | None:
    """The offsets in int32, or None if only torch can serve the call."""
    if values.ndim != 1 or not values.is_floating_point():
        raise ValueError(
            f"values must be a vector of floats, not {values.dtype} of shape {tuple(values.shape)}"
        )
    if offsets.ndim != 1 or not offsets.shape[0] or offsets.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            "offsets must be int32 or int64 of shape (rows + 1,), "
            f"not {offsets.dtype} of shape {tuple(offsets.shape)}"
        )
    if offsets.device != values.device:
        raise ValueError(f"offsets must be on {values.device}, not on {offsets.device}")
    fits = values.shape[0] <= _MOST_VALUES and offsets.shape[0] <= _MOST_OFFSETS
    if not (is_served(values) and is_beside(offsets, values) and fits):
        return None
    return offsets if offsets.dtype == torch.int32 else offsets.clamp(0, _MOST_VALUES).int()


def ragged_softmax(values: Tensor, offsets: Tensor) -> Tensor:
    """The softmax of each row. Values outside every row give zeros."""
    if (y := SOFTMAX.repeat((values, offsets))) is not None:
        return y
    if (narrow := _for_the_kernels(values, offsets)) is None:
        return _softmax_by_torch(values, offsets)
    return SOFTMAX(values, narrow)


def ragged_rmsnorm(values: Tensor, offsets: Tensor, eps: float = 1e-5) -> Tensor:
    """x / sqrt(mean(x^2) + eps) for each row x. Values outside every row give zeros."""
    if not eps >= 0:
        raise ValueError(f"eps must be a number that is not negative, not {eps!r}")
    if (y := RMSNORM.repeat((values, offsets), eps)) is not None:
        return y
    if (narrow := _for_the_kernels(values, offsets)) is None:
        return _rmsnorm_by_torch(values, offsets, eps)
    return RMSNORM(values, narrow, eps)
