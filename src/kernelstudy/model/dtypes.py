"""The types in which tensors are stored."""

import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

# For each float: the gap between its values at one, and its least positive value.
_GAPS = {
    "float32": (2.0**-23, 2.0**-149),
    "float16": (2.0**-10, 2.0**-24),
    "bfloat16": (2.0**-7, 2.0**-133),
    "float64": (2.0**-52, 2.0**-1074),
    "float8_e4m3fn": (2.0**-3, 2.0**-9),
    "float8_e5m2": (2.0**-2, 2.0**-16),
}
DTYPES = ("float32", "float16", "bfloat16")  # those that a case can have
INTEGERS = tuple(f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64))
TENSOR_DTYPES = (*_GAPS, *INTEGERS, "bool")
EPS = 2.0**-23
_EXPONENT = 0x7FF << 52


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):  # the import takes longer than a short round
        import ml_dtypes  # noqa: F401  (teaches NumPy these names)
    return np.dtype(name)


def is_float(name: str) -> bool:
    return name in _GAPS


def spacing_at_one(dtype: str) -> float:
    return _GAPS[dtype][0]


def library_of(values: object) -> Any:
    """NumPy or torch, for code that uses only what both spell alike."""
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def ulp(exact: Array, dtype: str) -> Array:
    """The gap between neighbouring values of `dtype` at each float64 value of `exact`."""
    xp = library_of(exact)
    gap: Array = (exact.view(xp.int64) & _EXPONENT).view(xp.float64) * spacing_at_one(dtype)
    xp.clip(gap, _GAPS[dtype][1], None, out=gap)
    return gap


def bits(values: Array) -> Array:
    """The same memory as signed integers: they compare exactly, and every library takes them."""
    return values.view(f"i{values.itemsize}")


def widened(values: Array) -> Array:
    """A copy with floats in float64. bfloat16 is shifted by hand, since its cast holds the GIL."""
    if values.dtype.name == "bfloat16":
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float64 if is_float(values.dtype.name) else values.dtype)


def narrowed(values: Array, dtype: str) -> Array:
    """A copy in `dtype`. The small floats go through float32, as they do in a kernel."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_float(dtype) and dtype != "float64":
            values = values.astype(np.float32, copy=False)
        return values.astype(numpy_dtype(dtype))
