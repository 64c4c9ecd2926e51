"""Other values for the checks of `bench`: the arguments' own rows, in another order.

Nothing is known of which values a caller's function accepts, so none are made up.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kernelstudy.live.yardstick import Yardstick
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, is_float, spacing_at_one, widened

_FEW_ROWS, _SPACINGS = 3, 4


@dataclass(frozen=True)
class Variation:
    moved: Sequence[int] = ()  # the tensors whose rows change places together
    rows: int = 1  # into which each of them splits
    independent: bool = False  # whether the results' rows then only change places too

    def shift(self, key: object) -> int:
        """In rows."""
        return 1 + draw(self.rows - 1, key) if self.rows > 1 else 0

    def reordered(self, values: Sequence[Array], order: Array) -> list[Array]:
        return [_in_order(x, order) if i in self.moved else x for i, x in enumerate(values)]

    def rotation(self, shift: int) -> Array:
        order: Array = (np.arange(self.rows) + shift) % self.rows
        return order


def find_variation(yardstick: Yardstick) -> Variation:
    """Independent rows are best, since one run of the oracle then serves every order."""
    values = yardstick.arguments.values
    for variation in _candidates(yardstick):
        with suppress(Exception):  # the function was not written for that order
            if _rows_follow(yardstick, variation):
                return variation
    for index in [index for index, array in enumerate(values) if _is_data(array)][:1]:
        first = values[index]
        variation = Variation([index], len(first) if len(first) > _FEW_ROWS else first.size)
        with suppress(Exception):
            rotated = variation.reordered(values, variation.rotation(variation.shift("trial")))
            pairs = zip(yardstick.run(rotated), yardstick.results, strict=True)
            if all(a.shape == b.shape and _finite(a) == _finite(b) for a, b in pairs):
                return variation
    return Variation()


def _candidates(yardstick: Yardstick) -> Iterator[Variation]:
    """The most rows first. Their axes are the leading ones of every result."""
    values, results = yardstick.arguments.values, yardstick.results
    most = min(max(1, max(array.ndim for array in values) - 1), *(r.ndim for r in results))
    for axes in range(most, 0, -1):
        leading = results[0].shape[:axes]
        if math.prod(leading) <= _FEW_ROWS or any(r.shape[:axes] != leading for r in results):
            continue
        alike = [i for i, array in enumerate(values) if array.shape[:axes] == leading]
        # Weights may be as long as the rows are many.
        data = [i for i in alike if _is_data(values[i]) and values[i].ndim > axes]
        safe = all(_is_data(values[i]) or _are_labels(values[i]) for i in alike)
        for moved in dict.fromkeys(map(tuple, (alike if safe else (), data, data[:1]))):
            if moved and set(yardstick.mutated) <= set(moved):
                yield Variation(moved, math.prod(leading), independent=True)


def _rows_follow(yardstick: Yardstick, variation: Variation) -> bool:
    """A few rows in every place would show whatever a row takes from the others."""
    rows, values = variation.rows, yardstick.arguments.values
    few = np.array([draw(rows, "few", row) for row in range(_FEW_ROWS)])
    for order in few[np.arange(rows) % _FEW_ROWS], variation.rotation(rows // 2 + 1):
        found = yardstick.run(variation.reordered(values, order))
        pairs = zip(found, yardstick.results, strict=True)
        if not all(_are_close(got, _in_order(own, order)) for got, own in pairs):
            return False
    return True


def _in_order(array: Array, order: Array) -> Array:
    moved: Array = array.reshape(len(order), -1)[order].reshape(array.shape)
    return moved


def _are_close(got: Array, own: Array) -> bool:
    """A row may take another path through a kernel in another place."""
    if got.tobytes() == own.tobytes():
        return True
    if got.shape != own.shape or not is_float(own.dtype.name) or own.itemsize == 1:
        return False
    wide, spacing = widened(own), spacing_at_one(own.dtype.name)
    typical = np.sqrt(np.mean(np.square(np.nan_to_num(wide, posinf=0, neginf=0))))
    atol = _SPACINGS * min(spacing, spacing_at_one("float32")) * typical
    return bool(np.allclose(widened(got), wide, 2 * spacing, atol, equal_nan=True))


def _is_data(array: Array) -> bool:
    """Infinities are a mask's, which a kernel may take for granted."""
    return array.size > 1 and is_float(array.dtype.name) and _finite(array)


def _are_labels(array: Array) -> bool:
    """Sorted integers may be offsets, which in another order would send a kernel astray."""
    flat = array.reshape(-1)
    return not is_float(array.dtype.name) and bool((flat[1:] < flat[:-1]).any())


def _finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())
