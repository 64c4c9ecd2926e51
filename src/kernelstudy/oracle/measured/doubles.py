"""A float64 copy, or *double*, of each float tensor that torch code has written.

A double has its tensor's strides, and belongs to the tensor's storage, so views share it. The
tensor itself holds the double's values, rounded.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch


class Doubles:
    """The doubles of one run. If `watchful`, a write by a non-torch kernel raises an error."""

    def __init__(self, watchful: bool) -> None:
        self._watchful = watchful
        self._doubles: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()

    def wide(self, tensor: Any) -> Any:
        """A tensor's values in float64. Integers come back as they are."""
        if not holds_floats(tensor):
            return tensor
        if (storage := self._double_of(tensor)) is None:
            return tensor.detach().to(wide_dtype(tensor.dtype))
        double = torch.empty(0, dtype=wide_dtype(tensor.dtype), device=tensor.device)
        double.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_cuda and self._watchful and _was_overwritten(tensor, double):
            raise RuntimeError("a kernel that is not torch's wrote to a tensor")
        return double.conj() if tensor.is_conj() else double

    def _double_of(self, tensor: Any) -> Any:
        """The storage of the tensor's double, or None if it has none, like an unwritten weight."""
        dtype, storage = self._doubles.get(tensor.untyped_storage(), (None, None))
        return storage if dtype == tensor.dtype.to_real() else None

    def keep(self, tensor: Any, wide: Any) -> None:
        """Write `wide` to the tensor's double, and its rounded values to the tensor."""
        storage = tensor.untyped_storage()
        if tensor.shape != wide.shape:  # torch resizes an `out=` argument
            tensor.resize_(wide.shape)
            self._doubles.pop(storage, None)
        if not holds_floats(tensor):
            self._doubles.pop(storage, None)
        else:
            real = tensor.dtype.to_real()
            if self._doubles.get(storage, (None,))[0] != real:
                whole = torch.empty(0, dtype=real, device=tensor.device).set_(storage)
                whole = whole.to(torch.float64, copy=True)
                self._doubles[storage] = real, whole.untyped_storage()
            self.wide(tensor).copy_(wide)
        tensor.copy_(wide)

    def narrowed(self, wide: Any, dtype: Any) -> Any:
        """A new tensor of `dtype` whose double is `wide`. `wide` is not copied if it is dense."""
        if not holds_floats(wide) or dtype is None:
            return wide
        tensor = wide.to(dtype)
        if tensor.stride() != wide.stride() or wide.untyped_storage().nbytes() != wide.nbytes:
            wide = torch.empty_like(tensor, dtype=wide.dtype).copy_(wide)
        if tensor.dtype != wide.dtype:
            self._doubles[tensor.untyped_storage()] = dtype.to_real(), wide.untyped_storage()
        return tensor

    def is_exact(self, tensor: Any) -> bool:
        """Whether a float tensor has no double, so that its own values are its exact ones."""
        return holds_floats(tensor) and self._double_of(tensor) is None


def holds_floats(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def wide_dtype(dtype: Any) -> Any:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _was_overwritten(tensor: Any, double: Any) -> bool:
    """Whether the tensor changed without its double, as when a Triton kernel writes to it."""
    if tensor.is_complex() or tensor.itemsize == 1:
        return False
    return bool(((double.to(tensor.dtype) != tensor) & ~tensor.isnan()).any())
