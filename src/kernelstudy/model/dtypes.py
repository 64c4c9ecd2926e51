"""The storage types."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

# For each type: the gap between its values at one, and its least positive value.
_GAPS = {
    "float32": (2.0**-23, 2.0**-149),
    "float16": (2.0**-10, 2.0**-24),
    "bfloat16": (2.0**-7, 2.0**-133),
}


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """Importing ml_dtypes takes longer than a short round, so only bfloat16 waits for it."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in _GAPS:
            raise KeyError(name)
        if name == "bfloat16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the name)
        return np.dtype(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_GAPS)

    def __len__(self) -> int:
        return len(_GAPS)


DTYPES = _Dtypes()
EPS = 2.0**-23
_EXPONENT = np.uint64(0x7FF << 52)


def spacing_at_one(dtype: str) -> float:
    return _GAPS[dtype][0]


def ulp(exact: Array, dtype: str) -> Array:
    """The gap between neighbouring values of `dtype` at each float64 value of `exact`."""
    gap: Array = (exact.view(np.uint64) & _EXPONENT).view(np.float64) * spacing_at_one(dtype)
    return np.maximum(gap, _GAPS[dtype][1], out=gap)


def bits(values: Array) -> Array:
    """The same memory as signed integers: they compare exactly, and every library takes them."""
    return values.view(f"i{values.itemsize}")


def widened(values: Array) -> Array:
    """A float64 copy. bfloat16 is shifted by hand, since its own cast holds the GIL."""
    if values.dtype.name == "bfloat16":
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
