"""Hand the shared buffers to a function as its own library's arrays, and read what it returns."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from kernelstudy.devices.definition import POISON, Buffers, breach
from kernelstudy.model.dtypes import DTYPES, Array, bits
from kernelstudy.model.records import Fault
from kernelstudy.operators.definition import Shape
from kernelstudy.operators.oracle import ReadInput


class Arrays(Protocol):
    # Waits for a call's result, inside the timer. None where a call is done when it returns.
    finish: Callable[[Any], object] | None
    drain: Callable[[], object] | None  # waits for anything else, at the end of a sample

    def inputs(self) -> Sequence[Sequence[Any]]:
        """Every set of inputs, up to date."""

    def outputs(self, which_set: int) -> Sequence[Any]: ...

    def allocator(self, shape: Shape) -> Callable[[], Any]: ...

    def upload(self, values: Array) -> Any: ...

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        """The dtype and shape, if it is a plain array of this library in the right place."""

    def download(self, value: Any, span: range) -> Array: ...

    def spoil(self, value: Any) -> None: ...

    def changed_input(self) -> Fault | None:
        """A change to an input that the buffers themselves cannot see."""


class NumpyArrays:
    drain: Callable[[], object] | None = None
    finish: Callable[[Any], object] | None = None

    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._dtype = buffers, DTYPES[buffers.case.dtype]
        self._inputs = [[array.view() for array in buffers.inputs(0)]]

    def inputs(self) -> Sequence[Sequence[Any]]:
        return self._inputs

    def outputs(self, which_set: int) -> Sequence[Any]:
        return [array.view() for array in self._buffers.outputs(which_set)]

    def allocator(self, shape: Shape) -> Callable[[], Any]:
        return partial(np.empty, shape, self._dtype)

    def upload(self, values: Array) -> Any:
        return values.copy()

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        plain = type(value) is np.ndarray or isinstance(value, np.generic)
        return (value.dtype.name, value.shape) if plain else None

    def download(self, value: Any, span: range) -> Array:
        return np.array(value.reshape(-1)[span.start : span.stop])

    def spoil(self, value: Any) -> None:
        if value.flags.writeable:
            bits(value)[...] = POISON * (0x10001 if value.itemsize == 4 else 1)

    def changed_input(self) -> Fault | None:
        return None


class TorchArrays:
    drain: Callable[[], object] | None = None

    def __init__(self, buffers: Buffers) -> None:
        import torch

        self._torch, self._buffers = torch, buffers
        self._dtype = getattr(torch, buffers.case.dtype)
        self._bits = torch.int32 if self._dtype.itemsize == 4 else torch.int16
        self._inputs = [list(map(self._shared, buffers.inputs(s))) for s in range(buffers.sets)]
        self.finish: Callable[[Any], object] | None = None
        if buffers.device == "cuda":  # the whole device, so that no other stream escapes
            self.finish = lambda value: torch.cuda.synchronize()

    def _shared(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return self._torch.from_numpy(bits(array)).view(self._dtype)
        return array.detach()  # not a view, for whose base a compiler would add guards

    def inputs(self) -> Sequence[Sequence[Any]]:
        return self._inputs

    def outputs(self, which_set: int) -> Sequence[Any]:
        return [self._shared(array) for array in self._buffers.outputs(which_set)]

    def allocator(self, shape: Shape) -> Callable[[], Any]:
        return partial(self._torch.empty, shape, dtype=self._dtype, device=self._buffers.device)

    def upload(self, values: Array) -> Any:
        return self._shared(values.copy()).to(self._buffers.device)

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        # A subclass could put off its work until it is read.
        if type(value) is not self._torch.Tensor or value.device.type != self._buffers.device:
            return None
        return str(value.dtype).removeprefix("torch."), tuple(value.shape)

    def download(self, value: Any, span: range) -> Array:
        part = value.detach().reshape(-1)[span.start : span.stop].to("cpu", copy=True)
        values: Array = part.view(self._bits).numpy()
        return values.view(DTYPES[self._buffers.case.dtype])

    def spoil(self, value: Any) -> None:
        if value.is_contiguous() and not value.is_inference():
            value.detach().fill_(float("nan"))

    def changed_input(self) -> Fault | None:
        return None


class MlxArrays:
    """MLX owns its memory, so its inputs mirror the buffers, keeping their identity."""

    def __init__(self, buffers: Buffers) -> None:
        import mlx.core as mx

        self._mx, self._buffers = mx, buffers
        self._dtype = getattr(mx, buffers.case.dtype)
        self._bits = mx.int32 if self._dtype.size == 4 else mx.int16
        shapes = buffers.case.operator.input_shapes(buffers.case.shape)
        self._inputs = [[mx.zeros(s, self._dtype) for s in shapes] for _ in range(buffers.sets)]
        self._seen = 0
        self.finish: Callable[[Any], object] | None = mx.eval
        on_gpu = mx.default_device() == mx.gpu
        self.drain: Callable[[], object] | None = mx.synchronize if on_gpu else None

    def inputs(self) -> Sequence[Sequence[Any]]:
        mx, changes = self._mx, self._buffers.changes[self._seen :]
        self._seen += len(changes)
        for index in {index for index, _ in changes}:
            first = self._inputs[0][index]
            spans = {span for i, span in changes if i == index}
            flat = first.reshape(-1).view(self._bits)
            for span in [range(first.size)] if range(first.size) in spans else spans:
                flat[span.start : span.stop] = mx.array(bits(self._buffers.read(index, span)))
            for inputs in self._inputs:
                # The OR gives each set memory of its own, on the device.
                inputs[index][...] = (flat | 0).view(self._dtype).reshape(first.shape)
        if changes:
            mx.eval(self._inputs)
            mx.synchronize()
        return self._inputs

    def outputs(self, which_set: int) -> Sequence[Any]:
        raise TypeError("MLX arrays cannot be filled in place: remove the `out` argument")

    def allocator(self, shape: Shape) -> Callable[[], Any]:
        return partial(self.outputs, 0)

    def upload(self, values: Array) -> Any:
        return self._mx.array(bits(values)).view(self._dtype)

    def describe(self, value: Any) -> tuple[str, Shape] | None:
        if type(value) is not self._mx.array:
            return None
        return str(value.dtype).rpartition(".")[2], tuple(value.shape)

    def download(self, value: Any, span: range) -> Array:
        part = value.reshape(-1)[span.start : span.stop].view(self._bits) | 0
        return np.array(part).view(DTYPES[self._buffers.case.dtype])

    def spoil(self, value: Any) -> None:
        """An evaluated array cannot be written."""

    def changed_input(self) -> Fault | None:
        return changed_mirror(
            self._buffers, lambda i, span: self.download(self._inputs[0][i], span)
        )


def changed_mirror(buffers: Buffers, read: ReadInput) -> Fault | None:
    """The first element in which a variant's own copy of the inputs differs from the buffers'."""
    for index, operand in enumerate(buffers.case.operator.operands):
        shape = operand.shape(buffers.case.shape)
        held, planned = (source(index, range(math.prod(shape))) for source in (read, buffers.read))
        if (differs := bits(held) != bits(planned)).any():
            at = int(differs.argmax())
            return breach(f"input {operand.name}", shape, at, float(held[at]), float(planned[at]))
    return None


ARRAYS: dict[str, Callable[[Buffers], Arrays]] = {
    "numpy": NumpyArrays,
    "torch": TorchArrays,
    "mlx": MlxArrays,
}
