"""Copy an argument so that it keeps its strides, which affect how long a kernel takes."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelstudy.base.frameworks import torch_private
from kernelstudy.live.calls.tensors import is_dense_torch, library_of
from kernelstudy.model.dtypes import Array

# All the memory that an argument spans, as a contiguous tensor, and a function that turns a copy of
# that memory into a view like the argument.
Stored: TypeAlias = tuple[Any, Callable[[Any], Any] | None]


def stored_form(tensor: Any, library: str) -> Stored:
    """Split a tensor into its memory and its view. Raises TypeError if it has no strides.

    MLX does not expose strides, so its arrays are returned as they are.
    """
    if library == "mlx":
        return tensor, None
    return _of_numpy(tensor) if library == "numpy" else _of_torch(tensor)


def layout_of(tensor: Any) -> object:
    """The shape and strides, which a call such as `t_()` changes. None if it has no strides."""
    if library_of(tensor) == "numpy":
        return tensor.shape, tensor.strides
    return (tensor.shape, tensor.stride()) if is_dense_torch(tensor) else None


def alias_of(tensor: Any) -> Any:
    """A new view of a whole tensor. An empty one gets its own memory, which `out=` may enlarge."""
    if library_of(tensor) == "torch" and not tensor.numel():
        return tensor.clone()
    return tensor[...]


def _of_numpy(array: Array) -> Stored:
    if array.flags.c_contiguous:
        return array, None
    shape, steps = array.shape, [stride // array.itemsize for stride in array.strides]
    if any(stride % array.itemsize for stride in array.strides):
        raise TypeError("its strides are not whole elements")
    reaches = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
    start = -sum(min(0, reach) for reach in reaches)
    forwards = np.flip(array, tuple(axis for axis, step in enumerate(steps) if step < 0))
    span = as_strided(forwards, (1 + sum(map(abs, reaches)),), (array.itemsize,))

    def view(flat: Array) -> Array:  # `flat` may be the oracle's float64 copy
        return as_strided(flat[start:], shape, [step * flat.itemsize for step in steps])

    return span, view


def _of_torch(tensor: Any) -> Stored:
    if tensor.is_nested:
        return _of_nested(tensor)
    if str(tensor.layout) != "torch.strided":
        raise TypeError("it is not a dense tensor")
    plain, needs_grad = tensor.detach(), tensor.requires_grad
    if plain.is_contiguous():
        return plain, _leaf if needs_grad else None
    shape, steps = plain.shape, plain.stride()
    length = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))

    def view(flat: Any) -> Any:
        strided = flat.as_strided(shape, steps)
        return _leaf(strided) if needs_grad else strided.detach()

    return plain.as_strided((length,), (1,)), view


def _leaf(tensor: Any) -> Any:
    """A new leaf on the same memory, which requires a gradient.

    Autocast caches its cast of such a leaf, and would not notice new values. It does not cache the
    cast of a view, so under autocast the leaf is a view.
    """
    leaf = tensor.detach()
    if sys.modules["torch"].is_autocast_enabled(leaf.device.type):
        leaf = leaf[...]
    return leaf.requires_grad_()


def _of_nested(tensor: Any) -> Stored:
    """Copy only a nested tensor's values.

    The copies share its offsets, so that torch knows that their rows have the same lengths.
    """
    plain, needs_grad = tensor.detach(), tensor.requires_grad
    like = torch_private.nested_like(tensor)
    return (
        plain.values().contiguous(),
        lambda values: like(values).detach().requires_grad_(needs_grad),
    )


def packed_values(nested: Any) -> Any:
    """The rows of a nested tensor, end to end."""
    torch = sys.modules["torch"]
    if nested.layout == torch.jagged and nested.lengths() is None:
        return nested.values()
    return torch.cat([row.reshape(-1) for row in nested.unbind()])
