"""Seeded stand-ins for rounding errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelstudy.method.seeded import values
from kernelstudy.model.dtypes import EPS, Array, is_float, library_of, narrowed, spacing_at_one, ulp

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
    if not is_float(dtype):
        return bool((narrowed(exact, dtype) != exact).any())
    return bool((np.isfinite(exact) > np.isfinite(narrowed(exact, dtype))).any())


def summed(terms: float, equal: bool = False) -> float:
    """How many roundings a sum is worth. A plain loop's errors add up as a random walk.

    Equal terms are all rounded the same way, which leaves up to a third of a spacing for each.
    """
    return max(math.sqrt(terms) / 2, terms / 4 if equal else 0)


def is_whole(array: Array) -> bool:
    if "float" not in str(array.dtype):
        return True
    return bool(((array == array.round()) | library_of(array).isnan(array)).all())


@dataclass(frozen=True)
class Nudge:
    """One draw of every rounding. Its mirror image has the same `turn` and the other `sign`."""

    turn: int
    sign: int

    def errors(self, shape: Sequence[int], size: float, *key: object) -> Array:
        """Relative errors, for a type whose values at one are `size` apart."""
        errors = self.normals(math.prod(shape), "nudge", self.turn, *key)
        errors *= self.sign * REACH * size
        return errors.reshape(shape)

    def normals(self, count: int, *key: object) -> Array:
        return values("float32", range(count), *key).astype(np.float64)

    def argument(self, stored: Array, place: int, spacing: float, terms: float = 1) -> Array:
        """A float argument in float64, moved by one rounding.

        `spacing` is that of the output. Where that is 16 bits wide, a kernel may keep what it
        derives from a narrow argument in 16 bits too.
        """
        xp = library_of(stored)
        wide: Array = xp.asarray(stored, dtype=xp.float64, copy=True)
        if not wide.any():  # zeros tie with each other, and no factor parts them
            return self.errors(wide.shape, _FAR_BELOW_FLOAT32, "argument", place)
        arithmetic = min(spacing, EPS)
        size = max(spacing if stored.itemsize <= 2 else arithmetic, arithmetic * summed(terms))
        wide *= 1 + self.errors(wide.shape, size, "argument", place)
        return wide
