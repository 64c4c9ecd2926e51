"""Inputs that come from a .npy or .safetensors file. Neither reader runs or unpickles anything."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from kernelstudy.model.dtypes import TENSOR_DTYPES, Array


def read_stored(file: Path, tensor: str = "") -> Array:
    """Raises ValueError, with the cause. `tensor` may be left out of a file that holds one."""
    try:
        values = np.load(file, mmap_mode="r") if file.suffix == ".npy" else _tensor(file, tensor)
    except (OSError, EOFError, TypeError, SafetensorError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(values, np.ndarray) or not (
        values.dtype.kind in "fiu" or values.dtype.name in TENSOR_DTYPES
    ):
        raise ValueError("it holds no array of real numbers")
    return values


def _tensor(file: Path, tensor: str) -> Array:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)

    with safe_open(file, framework="numpy") as stored:
        names = stored.keys()
        tensor = tensor or (names[0] if len(names) == 1 else "")
        if tensor not in names:
            raise ValueError(f"name one of its tensors, after a colon: {', '.join(names[:8])}")
        values: Array = stored.get_tensor(tensor)
        return values
