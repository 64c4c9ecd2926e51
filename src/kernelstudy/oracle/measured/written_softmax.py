"""Run a softmax that is written with `exp` through torch's own. This imports torch.

Autograd's gradient of exp(x - max(x)) is more exact than a kernel's can be: it keeps the forward
pass's exponentials, and the gradient through the maximum cancels the largest element's error. A
bound that was measured from it would fail `torch.softmax` itself, on a row with one large value.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.base.frameworks.torch_private import (
    hooks_saved_tensors,
    transform_detector,
    version_of,
)

_SUBTRACTIONS = (torch.sub, torch.subtract, torch.Tensor.sub, torch.Tensor.subtract)
_EXPONENTIALS = (torch.exp, torch.Tensor.exp)
_SUMS = (torch.sum, torch.Tensor.sum)
_MASKED = 1e6  # beyond this, a row's maximum is a mask's constant, which would absorb log(sum)


def through_torchs_softmax() -> AbstractContextManager[Any]:
    """A context that rewrites e = exp(x - top), where x needs a gradient and top is its maximum.

    With total = exp(logsumexp(x) - top), e becomes softmax(x) * total, and its sum becomes total.
    Both keep their values, so it does not matter what the code does with them next.
    """
    return intercepting(_Rewriting().call)


@dataclass(frozen=True)
class _RowValues:
    """One value for each row of a tensor, which holds until that tensor is changed in place."""

    values: Any
    axis: int
    version: int


class _Rewriting:
    def __init__(self) -> None:
        self._tops = WeakIdKeyDictionary()  # for each x - top
        self._totals = WeakIdKeyDictionary()  # for each exp(x - top)
        self._is_transformed = transform_detector()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # vmap cannot branch on values, and a checkpoint's second run would not be rewritten.
        if self._is_transformed() or hooks_saved_tensors():
            return function(*args, **kwargs)
        first: Any = args[0] if args else None
        if function in _EXPONENTIALS and not kwargs and (top := _known(self._tops, first)):
            return self._exponentials(first, top)
        result = function(*args, **kwargs)
        if function in _SUBTRACTIONS and len(args) == 2 and not kwargs and _needs_gradient(result):
            if (axis := _axis_of_maximum(*args)) is not None:
                self._tops[result] = _RowValues(args[1].clone(), axis, version_of(result))
        elif function in _SUMS and "out" not in kwargs and (total := _known(self._totals, first)):
            summed = args[1] if args[1:] else kwargs.get("dim")
            if summed in (total.axis, total.axis - first.ndim):
                return total.values.reshape(result.shape).to(result.dtype, copy=True)
        return result

    def _exponentials(self, shifted: Any, top: _RowValues) -> Any:
        offset = top.values.where(top.values.abs() < _MASKED, 0)
        # Starting from `shifted` keeps the subtraction's rounding, which is coarse in 16 bits.
        x = shifted.to(torch.promote_types(shifted.dtype, torch.float32)) + offset
        total = (x.logsumexp(top.axis, keepdim=True) - offset).exp()
        result = (x.softmax(top.axis) * total).to(shifted.dtype)
        self._totals[result] = _RowValues(total, top.axis, version_of(result))
        return result


def _known(rows: WeakIdKeyDictionary, tensor: Any) -> _RowValues | None:
    found: _RowValues | None = rows.get(tensor) if torch.is_tensor(tensor) else None
    return found if found and found.version == version_of(tensor) else None


def _needs_gradient(value: Any) -> bool:
    return torch.is_tensor(value) and bool(value.requires_grad)


def _axis_of_maximum(x: Any, top: Any) -> int | None:
    """The axis along which `top` is the finite maximum of `x`, if there is one."""
    if not (torch.is_tensor(x) and torch.is_tensor(top) and x.is_floating_point() and x.numel()):
        return None
    for axis in range(x.ndim):
        if x.shape[axis] > 1 and top.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
            is_maximum = (top == x.detach().amax(axis, keepdim=True)) & top.isfinite()
            return axis if is_maximum.all() else None
    return None
