"""Array operations that work alike in NumPy, and in torch on a CPU or a GPU, with no transfer.

Checks are written once, against the array API. Beyond that API, they use only `nan_to_num`,
`isclose`, `median` and `out=`, which both libraries have, and `reduce_segments` below.
"""

import math
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np
from array_api_compat import is_torch_array

from kernelstudy.model.dtypes import Array, as_tensor, bits, on_the_host

# Large arrays are processed in *pieces* of this many elements. On the host, a float64 piece stays
# below the 128 KiB at which malloc maps new pages. On a GPU, a piece is large enough that a kernel
# runs for longer than its launch takes.
_HOST_PIECE, _GPU_PIECE = 16_000, 1 << 24


def namespace(values: object) -> Any:
    """The array API module for these values: array_api_compat's torch wrapper, or NumPy."""
    return _wrapped_torch() if is_torch_array(values) else np


@cache
def _wrapped_torch() -> Any:
    return import_module("array_api_compat.torch")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch_array(value)


def device_of(values: Any) -> str:
    """A tensor's device, such as "cpu" or "cuda:0". It is "" for a NumPy array."""
    return str(values.device) if is_torch_array(values) else ""


def moved_to(values: Array, device: str) -> Array:
    """The values on `device`: a torch device, or "" for NumPy.

    Values that are there already are not copied.
    """
    if not device:
        return on_the_host(values)
    if isinstance(values, np.ndarray | np.generic):
        values = as_tensor(np.array(values))
    tensor: Any = values
    moved: Array = tensor.to(device)
    return moved


def beside(like: Array, values: Any) -> Array:
    """A list of numbers, or any array, as an array on the device of `like`."""
    return moved_to(values if is_array(values) else np.asarray(values), device_of(like))


def counting(like: Array, start: int, stop: int) -> Array:
    """The integers from `start` up to `stop`, on the device of `like`."""
    found: Array = namespace(like).arange(start, stop, device=like.device)
    return found


def tiled(period: Array, count: int) -> Array:
    """Repeat the array `period` to a length of `count`. If it is long enough, return a view."""
    if count <= len(period):
        return period[:count]
    whole, rest = divmod(count, len(period))
    words = bits(period)
    found: Array = namespace(words).empty(count, dtype=words.dtype, device=words.device)
    found[: count - rest].reshape(whole, -1)[...] = words
    found[count - rest :] = words[:rest]
    return found.view(period.dtype)


def copied(values: Array) -> Array:
    copy: Array = namespace(values).asarray(values, copy=True)
    return copy


def reduce_segments(values: Array, lengths: Array, how: Literal["sum", "max"]) -> Array:
    """Reduce consecutive segments of flat values. No length may be zero."""
    if is_torch_array(values):
        reduced: Array = import_module("torch").segment_reduce(values, how, lengths=lengths)
        return reduced
    return {"sum": np.add, "max": np.maximum}[how].reduceat(values, np.cumsum(lengths) - lengths)


def address(values: Any) -> int:
    return int(values.data_ptr() if is_torch_array(values) else values.ctypes.data)


def size_of(values: Array) -> int:
    return math.prod(values.shape)


def flat(values: Array) -> Array:
    found: Array = namespace(values).reshape(values, (-1,))
    return found


def piece_elements(values: Array) -> int:
    return _GPU_PIECE if device_of(values).startswith("cuda") else _HOST_PIECE


def pieces(values: Array) -> Iterator[slice]:
    """Slices of the first axis, so that temporaries stay small whatever the array's size."""
    step = max(1, piece_elements(values) // max(1, math.prod(values.shape[1:])))
    count = len(values) if size_of(values) else 0
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def in_float64(values: Array) -> Array:
    """The values in float64, even integers. An array of float64 is returned as it is."""
    xp = namespace(values)
    wide: Array = values if values.dtype == xp.float64 else xp.asarray(values, dtype=xp.float64)
    return wide


def sqrt(values: Array) -> Array:
    root: Array = namespace(values).sqrt(values)
    return root


def exp(values: Array) -> Array:
    power: Array = namespace(values).exp(values)
    return power


def where(condition: Array, values: Array | float, others: Array | float) -> Array:
    chosen: Array = namespace(condition).where(condition, values, others)
    return chosen


def finite_part(values: Array) -> Array:
    """A copy in float64, with zero for each NaN and infinity."""
    finite: Array = namespace(values).nan_to_num(in_float64(values), nan=0, posinf=0, neginf=0)
    return finite


def largest(sizes: Array) -> float:
    """The maximum. It is 0 for an empty array, and NaN if any value is."""
    return float(sizes.max()) if size_of(sizes) else 0.0


def sum_of_squares(values: Array) -> float:
    """sum(values^2), without BLAS, whose threads wait long for each other on a busy machine."""
    return float((values * values).sum())


def count(mask: Array) -> int:
    return int(namespace(mask).count_nonzero(mask))


def first_true(mask: Array) -> int:
    """The flat index of the first true element."""
    xp = namespace(mask)
    return int(xp.argmax(mask.view(xp.uint8)))


def element(values: Array, place: int) -> Array:
    """One element of flat values, as a NumPy array of length 1."""
    return on_the_host(values[place : place + 1])


def is_identical(values: Array, other: Array) -> bool:
    """Whether the two arrays have the same shape and the same bits."""
    words, others = bits(flat(values)), bits(flat(other))
    return values.shape == other.shape and not (words != others).any()


def count_apart(values: Array, other: Array, relative: float, absolute: float) -> int:
    """How many elements differ by more than absolute + relative * |other|. NaN equals NaN."""
    xp, values, other, found = namespace(values), flat(values), flat(other), 0
    for at in pieces(values):
        pair = in_float64(values[at]), in_float64(other[at])
        found += count(~xp.isclose(*pair, rtol=relative, atol=absolute, equal_nan=True))
    return found


def is_near(values: Array, other: Array, share: float) -> bool:
    """Whether norm(values - other) <= share * norm(values). NaN and inf count as zero."""
    values, other, apart, norm = flat(values), flat(other), 0.0, 0.0
    if values.shape != other.shape:
        return False
    for piece in pieces(values):
        own, difference = finite_part(values[piece]), finite_part(other[piece])
        difference -= own
        apart, norm = apart + sum_of_squares(difference), norm + sum_of_squares(own)
    return math.sqrt(apart) <= share * math.sqrt(norm)
