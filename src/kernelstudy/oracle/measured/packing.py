"""Compress an output's non-negative errors to 2 bytes each, or to 4 for a float64 output."""

import numpy as np

from kernelstudy.model.arrays import in_float64, namespace
from kernelstudy.model.dtypes import EPS, Array

ROUNDED_UP = 1 + EPS  # multiply a distance by this, so that a cast to float32 never lowers it


def range_of(dtype: str) -> str:
    """The float in which to store errors: float32, unless `dtype` is float64."""
    return "float64" if dtype == "float64" else "float32"


class Packing:
    """Keeps the upper half of a float's bits, as bfloat16 does of a float32's.

    Packed distances are integers in the same order as the floats, so a maximum needs no unpacking.
    """

    def __init__(self, like: Array, dtype: str) -> None:
        self._like, self._xp = like, namespace(like)
        info = np.finfo(range_of(dtype))
        self._half, self._most = info.bits // 2, float(info.max) * (1 - 2.0**-7)
        names = f"float{info.bits}", f"int{info.bits}", f"int{self._half}"
        self._float, self._word, self._packed = (getattr(self._xp, name) for name in names)

    def zeros(self) -> Array:
        like = self._like
        zeros: Array = self._xp.zeros(like.shape, dtype=self._packed, device=like.device)
        return zeros

    def rounded_up(self, distances: Array) -> Array:
        return self._pack(distances * ROUNDED_UP, (1 << self._half) - 1)

    def nearest(self, distances: Array) -> Array:
        return self._pack(distances, 1 << self._half - 1)

    def unpacked(self, packed: Array) -> Array:
        """The distances in float64."""
        words = self._xp.asarray(packed, dtype=self._word)
        words <<= self._half
        return in_float64(words.view(self._float))

    def _pack(self, distances: Array, carry: int) -> Array:
        xp = self._xp
        words = xp.asarray(distances.clip(None, self._most), dtype=self._float).view(self._word)
        words += carry
        words >>= self._half
        packed: Array = xp.asarray(words, dtype=self._packed)
        return packed
