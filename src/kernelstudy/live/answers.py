"""What a call returned, as named, plain tensors of the arguments' library."""

import sys
from typing import Any

import numpy as np

from kernelstudy.live import nestings
from kernelstudy.live.arguments import Arguments
from kernelstudy.live.holdings import holdings_of
from kernelstudy.live.layouts import packed_values
from kernelstudy.live.tensors import library_of, type_name
from kernelstudy.model.dtypes import TENSOR_DTYPES, dtype_of, on_the_host


def tensors_in(returned: Any, arguments: Arguments) -> dict[nestings.Path, Any]:
    """With its numbers, and the tensors inside any other object, such as a cache of keys."""
    found = {}
    for path, leaf in nestings.leaves(returned).items():
        if library_of(leaf) or isinstance(leaf, int | float | np.number | np.bool_):
            found[path] = plain(leaf, arguments)
        else:
            inside = enumerate(holdings_of(leaf).tensors.values())
            found |= {(*path, at): plain(held.tensor, arguments) for at, held in inside}
    return {path: x for path, x in found.items() if type_name(x) in TENSOR_DTYPES}


def plain(value: Any, arguments: Arguments) -> Any:
    """A complex tensor gets a last axis of two. A tensor of a subclass stays one, and so fails."""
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
    elif type(value) is float:  # as from `item()`, which does not tell what it was computed in
        has_doubles = "float64" in map(dtype_of, arguments.values)
        value = np.array(value, np.float64 if has_doubles else np.float32)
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
