"""Run a softmax that is written with `exp` through torch's own. This imports torch.

Autograd's gradient of exp(x - max(x)) is more exact than a kernel's can be: it keeps the forward
pass's exponentials, and the gradient through the maximum cancels the largest element's error. A
bound that was measured from it would fail `torch.softmax` itself, on a row with one large value.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.base.frameworks.torch_private import (
    hooks_saved_tensors,
    transform_detector,
    version_of,
)

_SUBTRACTIONS = ("sub", "subtract")
_SCALINGS = ("mul", "multiply", "div", "divide", "true_divide")  # as by a temperature
_CASTS = ("to", "type_as", "float")
_MASKED = 1e6  # beyond this, a row's maximum is a mask's constant, which would absorb log(sum)


def through_torchs_softmax() -> AbstractContextManager[Any]:
    """A context that rewrites e = exp(x - top), where x needs a gradient and top is its maximum.

    With total = exp(logsumexp(x) - top), e becomes softmax(x) * total, and its sum becomes total.
    Both keep their values, so it does not matter what the code does with them next. x - top may be
    scaled or cast on the way, and each step may be in place.
    """
    return intercepting(_Rewriting().call)


@dataclass(frozen=True)
class _RowValues:
    """One value for each row of a tensor, which holds until that tensor is changed in place."""

    values: Any
    axis: int
    version: int = 0


class _Rewriting:
    def __init__(self) -> None:
        self._tops = WeakIdKeyDictionary()  # for each x - top
        self._totals = WeakIdKeyDictionary()  # for each exp(x - top)
        self._is_transformed = transform_detector()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # vmap cannot branch on values, and a checkpoint's second run would not be rewritten.
        if self._is_transformed() or hooks_saved_tensors() or not torch.is_grad_enabled():
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if name in ("mul", "multiply") and len(args) == 2 and _known(self._tops, args[1]):
            args = args[::-1] if torch.is_tensor(args[0]) else args  # as in beta * (x - top)
        first: Any = args[0] if args else None
        top, total = _known(self._tops, first), _known(self._totals, first)
        if top and name in ("exp", "exp_") and not kwargs:
            return self._exponentials(first, top, in_place=name == "exp_")
        if name.removesuffix("_") in _SUBTRACTIONS and len(args) == 2 and not kwargs:
            top = _maximum(*args)  # found first, since the call may be in place
        elif top and name.removesuffix("_") in _SCALINGS and len(args) == 2 and not kwargs:
            top = _scaled(top, function, args[1])
        elif name not in _CASTS:
            top = None
        result = function(*args, **kwargs)
        if top and _needs_gradient(result) and result.is_floating_point():
            self._tops[result] = replace(top, version=version_of(result))
        if total and name == "sum" and "out" not in kwargs:
            summed = args[1] if args[1:] else kwargs.get("dim")
            if summed in (total.axis, total.axis - first.ndim):
                return total.values.reshape(result.shape).to(result.dtype, copy=True)
        return result

    def _exponentials(self, shifted: Any, top: _RowValues, in_place: bool) -> Any:
        offset = top.values.where(top.values.abs() < _MASKED, 0)
        # Starting from `shifted` keeps the subtraction's rounding, which is coarse in 16 bits.
        x = shifted.to(torch.promote_types(shifted.dtype, torch.float32)) + offset
        total = (x.logsumexp(top.axis, keepdim=True) - offset).exp()
        result = (x.softmax(top.axis) * total).to(shifted.dtype)
        if in_place:
            result = shifted.copy_(result)
        self._totals[result] = _RowValues(total, top.axis, version_of(result))
        return result


def _known(rows: WeakIdKeyDictionary, tensor: Any) -> _RowValues | None:
    found: _RowValues | None = rows.get(tensor) if torch.is_tensor(tensor) else None
    return found if found and found.version == version_of(tensor) else None


def _needs_gradient(value: Any) -> bool:
    return torch.is_tensor(value) and bool(value.requires_grad)


def _maximum(x: Any, top: Any) -> _RowValues | None:
    """`top`, if `x` needs a gradient and `top` is its finite maximum along some axis."""
    if not (_needs_gradient(x) and torch.is_tensor(top) and x.is_floating_point() and x.numel()):
        return None
    for axis in range(x.ndim):
        if x.shape[axis] > 1 and top.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
            is_maximum = (top == x.detach().amax(axis, keepdim=True)) & top.isfinite()
            return _RowValues(top.clone(), axis) if is_maximum.all() else None
    return None


def _scaled(top: _RowValues, scaling: Callable[..., Any], factor: Any) -> _RowValues | None:
    """The maximum of a scaled tensor. None unless each row has one factor, which is positive."""
    factors = torch.as_tensor(factor)
    is_by_row = torch.broadcast_shapes(factors.shape, top.values.shape) == top.values.shape
    if factors.is_complex() or not (is_by_row and (factors > 0).all()):
        return None
    return replace(top, values=scaling(top.values.clone(), factor))
