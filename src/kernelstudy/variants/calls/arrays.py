"""Hand the shared buffers to a function as its own library's arrays, and read what it returns."""

import gc
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelstudy.base.frameworks import torch_private
from kernelstudy.devices.definition import POISON, Buffers, NewChanges, breach, repeated
from kernelstudy.model.dtypes import Array, as_tensor, bits, dtype_of, numpy_dtype
from kernelstudy.model.problem import Operand, Read, Shape
from kernelstudy.model.records import Fault

# `poison_free_memory` fills up to 4 free blocks of the output's size, within 16 MiB, since a call
# may allocate temporaries of that size before its output.
_POISONED_BLOCKS, _POISONED_BYTES = 4, 16 << 20


class Arrays(ABC):
    """Presents the shared buffers as one library's arrays. The defaults assume it copies them."""

    # Waits for a call's result, inside the timer. None where a call is done when it returns.
    finish: Callable[[Any], object] | None = None
    drain: Callable[[], object] | None = None  # waits for other queued work, at a sample's end
    shares_the_buffers = False

    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._changes = buffers, NewChanges(buffers)

    @abstractmethod
    def inputs(self) -> Sequence[Sequence[Any]]:
        """The current inputs, one list per set of buffers. Calls rotate sets for a cold cache."""

    @abstractmethod
    def upload(self, values: Array) -> Any: ...

    @abstractmethod
    def describe(self, value: Any) -> tuple[str, Shape] | None:
        """The value's dtype and shape, or None unless it is this library's array, on the device."""

    @abstractmethod
    def read(self, value: Any, span: range) -> Array:
        """Copy the flat elements in `span`. torch keeps them on the device; others give NumPy."""

    @abstractmethod
    def restore(self, indices: Collection[int]) -> None: ...

    def outputs(self, which_set: int) -> Sequence[Any]:
        raise TypeError("these arrays cannot be filled in place: remove the `out` argument")

    def allocator(self, operand: Operand) -> Callable[[], Any]:
        return partial(self.outputs, 0)

    def poison_free_memory(self, like: Operand) -> None:
        """Fill with NaN the memory that the next allocations of `like`'s size may reuse."""
        return

    def changed_input(self, excused: Collection[int]) -> Fault | None:
        """A fault if the variant has changed this library's own copy of an input."""
        return None


class _InPlace(Arrays):
    """The base for libraries whose arrays use the buffers' own memory: NumPy and torch."""

    shares_the_buffers = True

    def __init__(self, buffers: Buffers, shared: Callable[[Any], Any]) -> None:
        super().__init__(buffers)
        self._shared = shared
        self._inputs = [list(map(shared, buffers.inputs(s))) for s in range(buffers.sets)]

    def inputs(self) -> Sequence[Sequence[Any]]:
        return self._inputs

    def outputs(self, which_set: int) -> Sequence[Any]:
        return list(map(self._shared, self._buffers.outputs(which_set)))

    def poison_free_memory(self, like: Operand) -> None:
        count = max(1, min(_POISONED_BLOCKS, _POISONED_BYTES // max(1, like.size_bytes)))
        for block in [self.allocator(like)() for _ in range(count)]:
            poison(block)

    def restore(self, indices: Collection[int]) -> None:
        self._buffers.restore(indices)


class NumpyArrays(_InPlace):
    def __init__(self, buffers: Buffers) -> None:
        super().__init__(buffers, np.ndarray.view)

    def allocator(self, operand: Operand) -> Callable[[], Any]:
        return partial(np.empty, operand.shape, numpy_dtype(operand.dtype))

    def upload(self, values: Array) -> Any:
        return values.copy()

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        plain = type(value) is np.ndarray or isinstance(value, np.generic)
        return (value.dtype.name, value.shape) if plain else None

    def read(self, value: Any, span: range) -> Array:
        return np.array(value.reshape(-1)[span.start : span.stop])


class TorchArrays(_InPlace):
    def __init__(self, buffers: Buffers) -> None:
        import torch

        super().__init__(buffers, _tensor)
        self._torch = torch
        self._changes.take()
        if buffers.device == "cuda":  # wait for the whole device, to time work on every stream
            self.finish = lambda value: torch.cuda.synchronize()

    def inputs(self) -> Sequence[Sequence[Any]]:
        """Return the inputs, with a new `_version` on each weight that the engine has rewritten.

        A variant may cache a packed weight until its version changes. Other inputs keep their
        versions, so a variant that caches its answer by version returns a stale one, and is caught.
        """
        changes = self._changes.take()
        for index in {at for at, _ in changes if self._buffers.problem.inputs[at].is_weight}:
            self._torch.autograd.graph.increment_version([each[index] for each in self._inputs])
        return self._inputs

    def allocator(self, operand: Operand) -> Callable[[], Any]:
        dtype = getattr(self._torch, operand.dtype)
        return partial(self._torch.empty, operand.shape, dtype=dtype, device=self._buffers.device)

    def upload(self, values: Array) -> Any:
        tensor = as_tensor(values.copy()) if isinstance(values, np.ndarray) else self._copy(values)
        return tensor.to(self._buffers.device)

    def _copy(self, tensor: Any) -> Array:
        copy: Array = tensor.clone(memory_format=self._torch.contiguous_format)
        return copy

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        # Refuse a tensor subclass: it could delay its work until it is read, after the timer stops.
        if type(value) is not self._torch.Tensor or value.device.type != self._buffers.device:
            return None
        return dtype_of(value), tuple(value.shape)

    def read(self, value: Any, span: range) -> Array:
        return self._copy(value.detach().reshape(-1)[span.start : span.stop])


class MlxArrays(Arrays):
    """MLX owns its memory, so its inputs are copies of the buffers, updated in place."""

    def __init__(self, buffers: Buffers) -> None:
        import mlx.core as mx

        super().__init__(buffers)
        self._mx = mx
        self._inputs = [
            [mx.zeros(x.shape, self._dtype(x.dtype)) for x in buffers.problem.inputs]
            for _ in range(buffers.sets)
        ]
        self.finish = mx.eval
        if buffers.problem.mutated:  # MLX delays an update in place too, so evaluate the inputs
            self.finish = lambda value: mx.eval(value, self._inputs[0])
        on_gpu = mx.default_device() == mx.gpu
        self.drain = mx.synchronize if on_gpu else None

    def _dtype(self, name: str) -> Any:
        if not (dtype := getattr(self._mx, "bool_" if name == "bool" else name, None)):
            raise NotImplementedError(f"MLX has no {name}")
        return dtype

    def _bits(self, array: Any) -> Any:
        return array.view(getattr(self._mx, f"int{8 * array.itemsize}"))

    def inputs(self) -> Sequence[Sequence[Any]]:
        self._mirror(self._changes.take())
        return self._inputs

    def _mirror(self, changes: Sequence[tuple[int, range]]) -> None:
        mx = self._mx
        for index in {index for index, span in changes if span}:
            first = self._inputs[0][index]
            spans = {span for i, span in changes if i == index}
            flat = self._bits(first.reshape(-1))
            for span in [range(first.size)] if range(first.size) in spans else spans:
                flat[span.start : span.stop] = mx.array(bits(self._buffers.read(index, span)))
            for inputs in self._inputs:
                # `| 0` forces a copy, so that each set has device memory of its own.
                inputs[index][...] = (flat | 0).view(first.dtype).reshape(first.shape)
        if changes:
            mx.eval(self._inputs)
            mx.synchronize()

    def upload(self, values: Array) -> Any:
        flat = self._mx.array(bits(values).reshape(-1))
        return flat.view(self._dtype(values.dtype.name)).reshape(values.shape)

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        return (dtype_of(value), tuple(value.shape)) if type(value) is self._mx.array else None

    def read(self, value: Any, span: range) -> Array:
        part = self._bits(value.reshape(-1)[span.start : span.stop]) | 0
        return np.array(part).view(numpy_dtype(dtype_of(value)))

    def restore(self, indices: Collection[int]) -> None:
        self._mirror([(index, self._buffers.problem.inputs[index].whole) for index in indices])

    def changed_input(self, excused: Collection[int]) -> Fault | None:
        mirror = self.inputs()[0]
        return changed_mirror(self._buffers, lambda i, s: self.read(mirror[i], s), excused)


class JaxArrays(Arrays):
    """JAX arrays are immutable, so an input is uploaded again whenever its buffer changes."""

    def __init__(self, buffers: Buffers) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # others need the GPU too
        import jax

        problem = buffers.problem
        # Without this, JAX silently narrows 64-bit tensors.
        wide = any(x.itemsize == 8 for x in (*problem.inputs, *problem.outputs))
        jax.config.update("jax_enable_x64", wide)
        super().__init__(buffers)
        self._jax, self._device = jax, jax.devices(buffers.device)[0]
        self._inputs: list[list[Any]] = [[None] * len(problem.inputs) for _ in range(buffers.sets)]
        self.finish = jax.block_until_ready

    def inputs(self) -> Sequence[Sequence[Any]]:
        self.restore({index for index, _ in self._changes.take()})
        return self._inputs

    def upload(self, values: Array) -> Any:
        return self._jax.device_put(values.copy(), self._device).block_until_ready()

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        plain = isinstance(value, self._jax.Array) and value.devices() == {self._device}
        return (value.dtype.name, value.shape) if plain else None

    def read(self, value: Any, span: range) -> Array:
        return np.asarray(value).reshape(-1)[span.start : span.stop].copy()

    def restore(self, indices: Collection[int]) -> None:
        """Upload these inputs again: their buffers changed, or JAX deleted them after donation."""
        for index in indices:
            operand = self._buffers.problem.inputs[index]
            values = self._buffers.read(index, operand.whole).reshape(operand.shape)
            for inputs in self._inputs:
                inputs[index] = self.upload(values)


def _tensor(array: Any) -> Any:
    """A torch tensor on the same memory, detached so torch.compile adds no guard on its base."""
    return as_tensor(array) if isinstance(array, np.ndarray) else array.detach()


def poison(array: Any) -> None:
    """Fill an array of NumPy or torch with NaN. Use it only on memory that we allocated."""
    bits(array)[...] = repeated(POISON, array.itemsize)


def changed_mirror(buffers: Buffers, read: Read, excused: Collection[int]) -> Fault | None:
    """A fault for the first element where a variant's copy of the inputs differs from `buffers`."""
    for index, operand in enumerate(buffers.problem.inputs):
        if index not in excused:
            held, planned = read(index, operand.whole), buffers.read(index, operand.whole)
            if (differs := bits(held) != bits(planned)).any():
                at = int(differs.argmax())
                return breach(operand, at, held[at : at + 1], planned[at : at + 1])
    return None


def free_caches() -> None:
    """Free torch.compile's and MLX's caches, and any garbage, between two cases."""
    torch_private.reset_compiler()
    if mx := sys.modules.get("mlx.core"):
        mx.clear_cache()
    gc.collect()
    gc.freeze()  # later collections then skip the libraries' objects


ARRAYS: dict[str, Callable[[Buffers], Arrays]] = {
    "numpy": NumpyArrays,
    "torch": TorchArrays,
    "mlx": MlxArrays,
    "jax": JaxArrays,
}
