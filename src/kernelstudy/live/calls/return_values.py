"""Convert whatever a call returned into named, dense tensors of the arguments' library."""

import sys
from typing import Any

import numpy as np
from optree.utils import total_order_sorted

from kernelstudy.live.calls import nestings
from kernelstudy.live.calls.arguments import Arguments
from kernelstudy.live.calls.strides import packed_values
from kernelstudy.live.calls.tensors import library_of
from kernelstudy.live.holdings import holdings_of
from kernelstudy.model.dtypes import TENSOR_DTYPES, dtype_of, on_the_host

_NUMBERS, _FEW_NUMBERS = (int, float, np.number, np.bool_), 16


def tensors_in(returned: Any, arguments: Arguments) -> dict[nestings.Path, Any]:
    """The tensors and numbers in a return value, by path, even inside an object like a cache."""
    found = {}
    for path, leaf in _with_numbers_joined(nestings.leaves(returned), arguments).items():
        if library_of(leaf) or isinstance(leaf, _NUMBERS):
            found[path] = plain(leaf, arguments)
        else:
            inside = enumerate(holdings_of(leaf, through_graphs=False).tensors.values())
            found |= {(*path, at): plain(held.tensor, arguments) for at, held in inside}
    return {path: x for path, x in found.items() if dtype_of(x) in TENSOR_DTYPES}


def _with_numbers_joined(
    leaves: dict[nestings.Path, Any], arguments: Arguments
) -> dict[nestings.Path, Any]:
    """If over 16 leaves are Python numbers, join them into one array, to check them at once."""
    numbers = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, _NUMBERS)}
    if len(numbers) <= _FEW_NUMBERS:
        return leaves
    joined = np.array([numbers[path] for path in total_order_sorted(numbers)])
    if joined.dtype == np.float64:
        joined = joined.astype(_type_of_floats(arguments))
    return {path: leaf for path, leaf in leaves.items() if path not in numbers} | {(): joined}


def _type_of_floats(arguments: Arguments) -> str:
    """Guess the dtype behind a Python float, as from `item()`, from the arguments' dtypes."""
    return "float64" if "float64" in map(dtype_of, arguments.values) else "float32"


def plain(value: Any, arguments: Arguments) -> Any:
    """Convert a tensor or a number to a dense, real tensor of the arguments' library.

    A complex tensor gets a last axis of two. A tensor subclass is kept, and so fails its check.
    """
    library = library_of(value)
    if library == "torch":
        value = _dense(value.detach())
        if arguments.library == "torch":
            return value.to(arguments.device)
        value = on_the_host(value.contiguous())
    elif library == "mlx":
        if arguments.library == "mlx":
            return value
        mx = sys.modules["mlx.core"]
        value = np.array(value.astype(mx.float32) if value.dtype == mx.bfloat16 else value)
    elif type(value) is float:
        value = np.array(value, _type_of_floats(arguments))
    value = np.asanyarray(value)
    if value.dtype.kind == "c":
        value = np.stack([value.real, value.imag], -1)
    if arguments.library == "numpy" or value.dtype.name not in TENSOR_DTYPES:
        return value
    return arguments.arrays.upload(value)


def _dense(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.is_nested:
        tensor = packed_values(tensor)
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
