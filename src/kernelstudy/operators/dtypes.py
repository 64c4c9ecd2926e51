"""The storage types."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
EPS = 2.0**-23
_EXPONENT = np.uint64(0x7FF << 52)


def spacing_at_one(dtype: str) -> float:
    return float(ml_dtypes.finfo(DTYPES[dtype]).eps)


def ulp(exact: Array, dtype: str) -> Array:
    """The gap between neighbouring values of `dtype` at each float64 value of `exact`."""
    gap: Array = (exact.view(np.uint64) & _EXPONENT).view(np.float64) * spacing_at_one(dtype)
    return np.maximum(gap, float(ml_dtypes.finfo(DTYPES[dtype]).smallest_subnormal), out=gap)


def bits(values: Array) -> Array:
    """The same memory as signed integers: they compare exactly, and every library takes them."""
    return values.view(f"i{values.itemsize}")


def widened(values: Array) -> Array:
    """A float64 copy. bfloat16 is shifted by hand, since its own cast holds the GIL."""
    if values.dtype == DTYPES["bfloat16"]:
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float64)


def joined(parts: Sequence[tuple[int, Callable[[range], Array]]], span: range) -> Array:
    """`span` of several arrays laid end to end, each given as its size and a way to read it."""
    found, start = [], 0
    for size, read in parts:
        if within := range(max(span.start - start, 0), min(span.stop - start, size)):
            found.append(read(within))
        start += size
    return found[0] if len(found) == 1 else np.concatenate(found)
