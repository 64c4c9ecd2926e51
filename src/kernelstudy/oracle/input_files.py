"""Inputs that come from a .npy or .safetensors file. Neither reader runs or unpickles anything."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from kernelstudy.model.dtypes import TENSOR_DTYPES, Array, numpy_dtype

# NumPy saves bfloat16 and float8_e4m3fn as untyped bytes.
_BARE_BYTES = {"|V2": "bfloat16", "|V1": "float8_e4m3fn"}
_FLOAT8 = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def read_stored(file: Path, tensor: str = "") -> Array:
    """Read one array, or raise ValueError. `tensor` may be left out if the file holds only one."""
    try:
        values = _array(file) if file.suffix == ".npy" else _tensor(file, tensor)
    except (OSError, EOFError, TypeError, AttributeError, SafetensorError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(values, np.ndarray) or not (
        values.dtype.kind in "fiu" or values.dtype.name in TENSOR_DTYPES
    ):
        raise ValueError("it holds no array of real numbers")
    return values


def _array(file: Path) -> Array:
    try:
        values: Array = np.load(file, mmap_mode="r")
    except ValueError as error:
        if "'<f1'" in str(error):
            raise ValueError("NumPy cannot read its own float8_e5m2. Use .safetensors") from None
        raise
    if (
        isinstance(values, np.ndarray)
        and values.dtype.str in _BARE_BYTES
        and not values.dtype.names
    ):
        return values.view(numpy_dtype(_BARE_BYTES[values.dtype.str]))
    return values


def _tensor(file: Path, tensor: str) -> Array:
    numpy_dtype("bfloat16")  # imports ml_dtypes, without which NumPy has no bfloat16
    with safe_open(file, framework="numpy") as stored:
        names = stored.keys()
        tensor = tensor or (names[0] if len(names) == 1 else "")
        if tensor not in names:
            raise ValueError(f"name one of its tensors, after a colon: {', '.join(names[:8])}")
        if dtype := _FLOAT8.get(stored.get_slice(tensor).get_dtype()):
            return _bytes_of(file, tensor).view(numpy_dtype(dtype))
        values: Array = stored.get_tensor(tensor)
        return values


def _bytes_of(file: Path, tensor: str) -> Array:
    """Read a tensor as raw bytes, since safetensors cannot give NumPy a float8."""
    _, entry, data = _entry(file, tensor)
    return np.frombuffer(data, np.uint8).reshape(entry["shape"])


def with_one_tensor(file: Path, tensor: str) -> bytes:
    """The bytes of a .safetensors file that holds only `tensor` of `file`, and no metadata."""
    name, entry, data = _entry(file, tensor)
    only = {"dtype": entry["dtype"], "shape": entry["shape"], "data_offsets": [0, len(data)]}
    header = json.dumps({name: only}).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data


def _entry(file: Path, tensor: str) -> tuple[str, dict[str, Any], bytearray]:
    """A tensor's name, description and bytes. safetensors has checked the header by now."""
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        name = tensor or next(key for key in header if key != "__metadata__")
        start, stop = header[name]["data_offsets"]
        stream.seek(start, os.SEEK_CUR)
        return name, header[name], bytearray(stream.read(stop - start))
