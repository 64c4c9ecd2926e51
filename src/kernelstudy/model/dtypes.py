"""The types in which tensors are stored, and the casts between them that the array API lacks."""

import math
import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

# An `Array` may also be a torch tensor at run time: see model/arrays.py.
Array: TypeAlias = np.ndarray[Any, Any]

# For each float dtype: its machine epsilon, and its smallest positive (subnormal) value.
_GAPS = {
    "float32": (2.0**-23, 2.0**-149),
    "float16": (2.0**-10, 2.0**-24),
    "bfloat16": (2.0**-7, 2.0**-133),
    "float64": (2.0**-52, 2.0**-1074),
    "float8_e4m3fn": (2.0**-3, 2.0**-9),
    "float8_e5m2": (2.0**-2, 2.0**-16),
}
DTYPES = ("float32", "float16", "bfloat16")  # the dtypes that a study may choose
INTEGERS = tuple(f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64))
TENSOR_DTYPES = (*_GAPS, *INTEGERS, "bool")
EPS = 2.0**-23
_EXPONENT = 0x7FF << 52


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):  # ml_dtypes is slow to import, so wait until needed
        import ml_dtypes  # noqa: F401  (teaches NumPy these names)
    return np.dtype(name)


def is_float(name: str) -> bool:
    return name in _GAPS


def spacing_at_one(dtype: str) -> float:
    return _GAPS[dtype][0]


def spacing_at_zero(dtype: str) -> float:
    return _GAPS[dtype][1]


def dtype_of(values: Any) -> str:
    """The dtype's plain name, for an array of any library."""
    return str(values.dtype).rpartition(".")[2] if _is_tensor(values) else values.dtype.name


def _is_tensor(values: object) -> bool:
    return not isinstance(values, np.ndarray | np.generic)


def _library(values: object) -> Any:
    return sys.modules["torch"] if _is_tensor(values) else np


def on_the_host(values: Any) -> Array:
    """The values as a NumPy array. For a CPU tensor, that is a view and not a copy."""
    if _is_tensor(values):
        words: Any = bits(values.detach())
        values = words.cpu().numpy().view(numpy_dtype(dtype_of(values)))
    found: Array = values
    return found


def as_tensor(values: Array) -> Any:
    """View a NumPy array as a torch tensor. torch must have been imported already."""
    torch = sys.modules["torch"]
    return torch.from_numpy(bits(values)).view(getattr(torch, values.dtype.name))


def ulp(exact: Array, dtype: str) -> Array:
    """The gap between neighbouring values of `dtype` at each float64 value of `exact`."""
    xp = _library(exact)
    gap: Array = (exact.view(xp.int64) & _EXPONENT).view(xp.float64) * spacing_at_one(dtype)
    xp.clip(gap, spacing_at_zero(dtype), None, out=gap)
    return gap


def ends_within(dtype: str, low: float, high: float) -> tuple[float, float]:
    """The least finite float of `dtype` that is at least `low`, and the greatest below `high`."""
    import ml_dtypes

    largest = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
    ends = np.array([max(low, -largest), min(math.nextafter(high, -math.inf), largest)], "float64")
    gaps = ulp(ends, dtype)
    return math.ceil(ends[0] / gaps[0]) * gaps[0], math.floor(ends[1] / gaps[1]) * gaps[1]


def bits(values: Array) -> Array:
    """View the values as signed integers, which compare exactly and exist in every library."""
    words: Array = values.view(getattr(_library(values), f"int{8 * values.itemsize}"))
    return words


def viewed_as(values: Array, dtype: str) -> Array:
    """The same flat memory, viewed as `dtype`."""
    is_torch = _is_tensor(values)
    found: Array = values.view(getattr(_library(values), dtype) if is_torch else numpy_dtype(dtype))
    return found


def widened(values: Array) -> Array:
    """A copy with floats in float64. NumPy's bfloat16 is bit-shifted, as its cast holds the GIL."""
    dtype = dtype_of(values)
    if dtype == "bfloat16" and not _is_tensor(values):
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    return _cast(values, "float64" if is_float(dtype) else dtype)


def for_numpy_code(values: Array) -> Array:
    """A NumPy copy with floats in float64, for the functions of a user's operator file."""
    return widened(on_the_host(values))


def narrowed(values: Array, dtype: str) -> Array:
    """A copy in `dtype`. The small floats go through float32, as they do in a kernel."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_float(dtype) and dtype not in ("float32", "float64"):
            values = _cast(values, "float32", copy=False)
        return _cast(values, dtype)


def stored_as(values: Array, dtype: str) -> Array:
    """Like `narrowed`, but values that already have `dtype` are not copied."""
    return values if dtype_of(values) == dtype else narrowed(values, dtype)


def _cast(values: Any, dtype: str, copy: bool = True) -> Array:
    cast: Array = (
        values.to(getattr(sys.modules["torch"], dtype), copy=copy)
        if _is_tensor(values)
        else values.astype(numpy_dtype(dtype), copy=copy)
    )
    return cast
