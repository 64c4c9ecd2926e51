"""Seeded stand-ins for rounding errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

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
)
from kernelstudy.model.dtypes import (
    EPS,
    Array,
    dtype_of,
    is_float,
    narrowed,
    spacing_at_one,
    ulp,
    widened,
)

# A rounding's relative error has a deviation of 0.21 spacings. A nudge has seven times that, so
# that it reaches the worst of many errors, and crosses every step that a rounding could.
REACH = 1.5
FLUSHED = 2.0**-126  # below float32's least normal number, a result may be flushed to zero
_FAR_BELOW_FLOAT32 = 2.0**-200


def level(dtype: str) -> float | None:
    """The spacing of a type that kernels compute in. An integer or a float8 only stores."""
    return spacing_at_one(dtype) if is_float(dtype) and not dtype.startswith("float8") else None


def underflow(dtype: str) -> float:
    """The least value that is sure not to be lost."""
    return max(float(ulp(np.zeros(1), dtype)[0]), FLUSHED) if is_float(dtype) else 0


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
    """How many roundings a sum is worth. A plain loop's errors add up as a random walk.

    Equal terms are all rounded the same way, which leaves up to a third of a spacing for each.
    """
    return max(math.sqrt(terms) / 2, terms / 4 if equal else 0)


def is_whole(array: Array) -> bool:
    if not is_float(dtype_of(array)):
        return True
    xp, values = namespace(array), flat(array)
    parts = (values[at] if values.itemsize > 2 else widened(values[at]) for at in pieces(values))
    return all(bool(((part == part.round()) | xp.isnan(part)).all()) for part in parts)


def normals(like: Array, count: int, *key: object) -> Array:
    """A new array of seeded values in float64, where `like` is. They are the same everywhere."""
    return _repeated(in_float64(seeded.period_of(_pool(device_of(like)), range(count), key)), count)


def _repeated(once: Array, count: int) -> Array:
    if count <= len(once):
        return once
    whole, rest = divmod(count, len(once))
    repeated: Array = namespace(once).concat([once] * whole + [once[:rest]])
    return repeated


@cache
def _pool(device: str) -> Array:
    return moved_to(seeded.pool_twice("float32"), device)


@dataclass(frozen=True)
class Nudge:
    """One draw of every rounding. Its mirror image has the same `turn` and the other `sign`."""

    turn: int
    sign: int

    def errors(self, like: Array, size: float, *key: object) -> Array:
        """A relative error for each element, in a type whose values at one are `size` apart."""
        errors = normals(like, size_of(like), "nudge", self.turn, *key)
        errors *= self.sign * REACH * size
        return errors.reshape(like.shape)

    def factors(self, like: Array, size: float, *key: object) -> Iterator[tuple[slice, Array]]:
        """One plus `errors`, for each piece of flat values. They repeat, so they are made once."""
        count = min(len(like), seeded.PERIOD + piece_elements(like))
        factors = self.errors(like[: seeded.PERIOD], size, *key)
        factors += 1
        factors = _repeated(factors, count)
        for at in pieces(like):
            start = at.start % seeded.PERIOD
            yield at, factors[start : start + at.stop - at.start]

    def argument(self, stored: Array, place: int, spacing: float, terms: float = 1) -> Array:
        """A float argument in float64, moved by one rounding.

        `spacing` is that of the output. Where that is 16 bits wide, a kernel may keep what it
        derives from a narrow argument in 16 bits too.
        """
        wide = widened(flat(stored))
        if not any(wide[at].any() for at in pieces(wide)):
            # Zeros tie with each other, and no factor parts them.
            return self.errors(stored, _FAR_BELOW_FLOAT32, "argument", place)
        arithmetic = min(spacing, EPS)
        size = max(spacing if stored.itemsize <= 2 else arithmetic, arithmetic * summed(terms))
        for at, factors in self.factors(wide, size, "argument", place):
            wide[at] *= factors
        return wide.reshape(stored.shape)
