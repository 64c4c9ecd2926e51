"""The arguments of `bench`: a copy of each tensor's values, and how to call with other copies."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.devices.definition import Placement
from kernelstudy.devices.registry import DEVICES
from kernelstudy.live.layouts import stored_form
from kernelstudy.model.dtypes import TENSOR_DTYPES, Array, dtype_of, is_float
from kernelstudy.model.problem import Operand, Problem, Scalar, arguments
from kernelstudy.variants.calls.arrays import ARRAYS, Arrays
from kernelstudy.variants.calls.functions import Function

_TENSOR_TYPES = {
    "numpy": ("numpy", "ndarray"),
    "torch": ("torch", "Tensor"),
    "mlx": ("mlx.core", "array"),
}
_ONE_VALUE = Problem("", (), "float32", (Operand("x", (1,), "float32"),), ())
_KEPT_CALLS = 1024


@dataclass(frozen=True)
class Arguments:
    library: str
    device: str
    arrays: Arrays
    text: str  # all of them, for a reader
    names: Sequence[str]  # of the tensors, by their places
    values: Sequence[Array]  # as each is stored; torch's are tensors, on their own device
    others: Sequence[Scalar]  # whatever is no tensor, which is passed as it is
    # For each place that takes a tensor: which one, and what makes the caller's view of it.
    places: Sequence[tuple[int, Callable[[Any], Any] | None]]

    @cached_property
    def dtype(self) -> str:
        """The case's."""
        names: list[str] = list(map(dtype_of, self.values))
        return next(filter(is_float, names), names[0])

    def call(self, function: Callable[..., Any], *tensors: Any) -> Any:
        return function(*self._given(tensors))

    def _given(self, tensors: Sequence[Any]) -> list[Any]:
        views = (view(tensors[at]) if view else tensors[at] for at, view in self.places)
        return arguments(views, self.others)

    def timed(self, function: Callable[..., Any], boundary: str) -> Function:
        """Views are made once for each copy of the tensors, and not in every call."""
        if self.places == [(index, None) for index in range(len(self.values))]:
            return Function(function, self.library, boundary, scalars=self.others)
        made: dict[int, tuple[Any, list[Any]]] = {}

        def on_views(*tensors: Any) -> Any:
            if id(tensors[0]) not in made:
                if len(made) == _KEPT_CALLS:
                    made.clear()
                made[id(tensors[0])] = tensors, self._given(tensors)
            return function(*made[id(tensors[0])][1])

        return Function(on_views, self.library, boundary)

    def run(
        self, function: Callable[..., Any], values: Sequence[Array], kept: Iterable[int]
    ) -> tuple[list[Array], list[Array]]:
        """One call on copies of `values`: what it returns, and the `kept` copies afterwards."""
        tensors = [self.arrays.upload(array) for array in values]
        returned = self.call(function, *tensors)
        if self.arrays.finish:
            self.arrays.finish(returned)
        parts = returned if isinstance(returned, tuple | list) else [returned]
        outputs = [] if returned is None else [_copy_of(self.arrays, x) for x in parts]
        return outputs, [_copy_of(self.arrays, tensors[index]) for index in kept]


def home_of(given: Sequence[Any]) -> tuple[str, str]:
    """The one library, and the one device, of all the tensors."""
    homes = {place: _home(value) for place, value in enumerate(given, 1) if library_of(value)}
    for place, value in enumerate(given, 1):
        if place not in homes and any(map(library_of, _inside(value))):
            raise InputError(
                f"bench: argument {place} is a {type(value).__name__} that holds tensors. Pass "
                "each tensor as an argument of its own, so that it can be copied."
            )
    if not homes:
        raise InputError(
            "bench: no argument is a torch, NumPy or MLX array. Pass the tensors after the "
            "variants, as in bench({'new': new, 'old': old}, x, w)."
        )
    first, home = next(iter(homes.items()))
    for place, other in homes.items():
        if other != home:
            raise InputError(
                f"bench: argument {first} is {' on '.join(home)}, but argument {place} is "
                f"{' on '.join(other)}. Convert one, or let the variants hold it themselves."
            )
    if home[1].partition(":")[0] not in DEVICES:
        raise InputError(f"bench: cannot time on {home[1]}. Move the tensors to a CPU or to CUDA.")
    return home


def read_arguments(given: Sequence[Any], library: str, device: str) -> Arguments:
    arrays = ARRAYS[library](DEVICES[device].buffers(_ONE_VALUE, Placement()))
    names, values, others, places = [], list[Array](), [], []
    seen: dict[int, tuple[int, Callable[[Any], Any] | None]] = {}
    for place, value in enumerate(given):
        if not library_of(value):
            others.append(Scalar(f"argument{place + 1}", value, place))
            continue
        if id(value) not in seen:  # a tensor that is passed twice stays one tensor
            try:
                stored, view = stored_form(value, library)
                values.append(_copy_of(arrays, stored))
            except TypeError as error:
                raise InputError(f"bench: argument {place + 1}: {error}.") from None
            names.append(f"argument{place + 1}")
            seen[id(value)] = len(names) - 1, view
        places.append(seen[id(value)])
    text = ", ".join(map(_described, given))
    return Arguments(library, device, arrays, text, names, values, others, places)


def _described(value: Any) -> str:
    if library_of(value):
        return f"{str(value.dtype).rpartition('.')[2]}{list(value.shape)}"
    return type(value).__name__  # never its value, since a saved run has this text


def _copy_of(arrays: Arrays, tensor: Any) -> Array:
    if not (found := arrays.describe(tensor)):
        raise TypeError(f"expected a plain array, but got a {type(tensor).__name__}")
    dtype, shape = found
    if dtype not in TENSOR_DTYPES:
        raise TypeError(f"expected one of {', '.join(TENSOR_DTYPES)}, but got {dtype}")
    return arrays.read(tensor, range(int(np.prod(shape)))).reshape(shape)


def library_of(value: object) -> str:
    for library, (module, name) in _TENSOR_TYPES.items():
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], name)):
            return library
    return ""


def _home(tensor: Any) -> tuple[str, str]:
    library = library_of(tensor)
    if library == "torch":
        return library, str(tensor.device)
    mx = sys.modules.get("mlx.core")
    if library == "mlx" and mx and mx.default_device() == mx.gpu:
        return library, "metal" if mx.metal.is_available() else "cuda"
    return library, "cpu"


def _inside(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield part
            yield from _inside(part)
