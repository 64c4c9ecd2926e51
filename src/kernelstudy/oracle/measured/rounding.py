"""Nudges: seeded random errors that stand in for roundings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from kernelstudy.method import seeded
from kernelstudy.model.arrays import (
    device_of,
    flat,
    in_float64,
    moved_to,
    namespace,
    piece_elements,
    pieces,
    size_of,
    tiled,
)
from kernelstudy.model.dtypes import (
    EPS,
    Array,
    dtype_of,
    is_float,
    narrowed,
    spacing_at_one,
    spacing_at_zero,
    widened,
)

# A *spacing* is a dtype's machine epsilon. A real rounding's relative error has a standard
# deviation of 0.21 spacings. A nudge's standard deviation is REACH spacings, seven times as much,
# so that it covers the worst of many errors, and crosses any discontinuity that a rounding could.
REACH = 1.5
FLUSHED = 2.0**-126  # below float32's least normal number, a result may be flushed to zero
TF32, TF32_EPS = "tf32", 2.0**-10  # torch's name for TensorFloat-32, and its machine epsilon
_SUBNORMAL_SPACINGS = 3  # subnormal float16 results may be off by about as many ulps as normal ones
_FAR_BELOW_FLOAT32 = 2.0**-200


def level(dtype: str) -> float | None:
    """The dtype's spacing at 1. None for an integer or a float8, in which no kernel computes."""
    return spacing_at_one(dtype) if is_float(dtype) and not dtype.startswith("float8") else None


def underflow(dtype: str) -> float:
    """The smallest positive value that survives both storing in `dtype` and flushing to zero."""
    return max(spacing_at_zero(dtype), FLUSHED) if is_float(dtype) else 0


def near_zero(dtype: str) -> float:
    """The absolute error allowed in any result, however small, on top of its final rounding.

    Below 6.1e-5, float16's rounding errors stop shrinking with the value, but nudges go on
    shrinking.
    """
    return _SUBNORMAL_SPACINGS * underflow(dtype) if dtype == "float16" else FLUSHED


def overflows(exact: Array, dtype: str) -> bool:
    """Whether `dtype` cannot hold one of these finite values."""
    xp, values = namespace(exact), flat(exact)
    parts = (values[at] for at in pieces(values))
    if not is_float(dtype):
        return any((in_float64(narrowed(part, dtype)) != in_float64(part)).any() for part in parts)
    return any(
        (xp.isfinite(part) & ~xp.isfinite(in_float64(narrowed(part, dtype)))).any()
        for part in parts
    )


def summed(terms: float, equal: bool = False) -> float:
    """The error of a sum, in roundings: sqrt(terms) / 2, since its errors form a random walk.

    If the terms are `equal`, they all round the same way, so the error is at least terms / 4.
    """
    return max(math.sqrt(terms) / 2, terms / 4 if equal else 0)


def sum_error(spacing: float, terms: float) -> float:
    """The relative error of a sum of values with this `spacing`, added in float32 or wider."""
    return min(spacing, EPS) * summed(terms)


def is_whole(array: Array) -> bool:
    if not is_float(dtype_of(array)):
        return True
    xp, values = namespace(array), flat(array)
    parts = (values[at] if values.itemsize > 2 else widened(values[at]) for at in pieces(values))
    return all(bool(((part == part.round()) | xp.isnan(part)).all()) for part in parts)


def normals(like: Array, count: int, *key: object) -> Array:
    """`count` seeded normal values in float64, on `like`'s device. Every device gets the same."""
    return tiled(in_float64(_pool(device_of(like))[seeded.period_at(range(count), key)]), count)


@cache
def _pool(device: str) -> Array:
    return moved_to(seeded.pool_twice("float32"), device)


@dataclass(frozen=True)
class Nudge:
    """One random draw of all rounding errors.

    `turn` numbers the draw. Two nudges with the same `turn` and opposite signs form a pair, whose
    errors are each other's negatives.
    """

    turn: int
    sign: int

    def errors(self, like: Array, size: float, *key: object) -> Array:
        """A normal relative error for each element, with a standard deviation of 1.5 * `size`."""
        errors = normals(like, size_of(like), "nudge", self.turn, *key)
        errors *= self.sign * REACH * size
        return errors.reshape(like.shape)

    def factors(self, like: Array, size: float, *key: object) -> Iterator[tuple[slice, Array]]:
        """Yield each piece of the flat array `like`, with its factors 1 + error.

        Seeded values repeat after `seeded.PERIOD` elements, so the factors are made only once.
        """
        count = min(len(like), seeded.PERIOD + piece_elements(like))
        factors = self.errors(like[: seeded.PERIOD], size, *key)
        factors += 1
        factors = tiled(factors, count)
        for at in pieces(like):
            start = at.start % seeded.PERIOD
            yield at, factors[start : start + at.stop - at.start]

    def argument(self, stored: Array, place: int, spacing: float, terms: float = 1) -> Array:
        """A float argument in float64, nudged as a term of a sum of `terms` values.

        `spacing` is the output's machine epsilon. If the argument and the output both have 16 bits,
        the nudge is a 16-bit rounding, since a kernel may then keep its intermediates in 16 bits.
        """
        rounding = spacing if stored.itemsize <= 2 else min(spacing, EPS)
        return self.moved(stored, place, max(rounding, sum_error(spacing, terms)))

    def moved(self, stored: Array, place: int, size: float) -> Array:
        """A float argument in float64, with relative errors of this `size`."""
        wide = widened(flat(stored))
        if not any(wide[at].any() for at in pieces(wide)):
            # An all-zero argument cannot be nudged by a factor, and its elements would stay tied
            # for an argmax. So replace them with tiny random values.
            return self.errors(stored, _FAR_BELOW_FLOAT32, "argument", place)
        for at, factors in self.factors(wide, size, "argument", place):
            wide[at] *= factors
        return wide.reshape(stored.shape)
