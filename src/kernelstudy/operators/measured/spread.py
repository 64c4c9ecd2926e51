"""From an output's nudged values to its bound.

The values are NumPy's arrays, or torch's tensors on a GPU. So this uses only what both spell alike.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

from kernelstudy.model.dtypes import EPS, Array, is_float, library_of, ulp
from kernelstudy.operators.measured.rounding import FLUSHED, Nudge, is_whole, level

Setting = TypeVar("Setting", bound=Hashable)

# Pairs of evaluations. A few do where elements can borrow from their neighbours.
_FEW_TURNS, _MANY_TURNS = 3, 8
_ENOUGH_NEIGHBOURS = 16
_OUTLIER = 6
_STEPS = 4
_GIANT = 2.0**12
_SORTED_ELEMENTS = 1 << 22  # torch finds no quantile of many more


@dataclass(frozen=True)
class Measured:
    """One output: a kernel's must be within `bound` of `exact`, or the same NaN or infinity."""

    exact: Array  # float64, unless the function gave integers
    bound: Array
    dtype: str
    lost: bool = False  # in its own precision, the function overflows where `exact` is finite


class Spread:
    """How far each element of one output has been seen to move."""

    def __init__(self, exact: Array, dtype: str) -> None:
        self.exact, self.dtype, self._xp = exact, dtype, library_of(exact)
        self._sizes = abs(_finite(exact))
        self._giants = _giants(self._sizes)
        self._whole = is_whole(exact)
        self._farthest, self._squares = self._zeros(), self._zeros()
        self._turns = 0

    def _zeros(self) -> Array:
        zeros: Array = self._xp.zeros_like(self.exact, dtype=self._xp.float64)
        return zeros

    def add(self, one: Array, mirrored: Array) -> None:
        """A slope moves both alike. A step is crossed by one alone, and stays its own element's."""
        xp = self._xp
        self._whole = self._whole and is_whole(one) and is_whole(mirrored)
        one, mirrored = self._distance(one), self._distance(mirrored)
        xp.maximum(self._farthest, xp.maximum(one, mirrored), out=self._farthest)
        self._squares += xp.minimum(one, mirrored) ** 2
        self._turns += 1

    def settled(self) -> bool:
        if self._whole or math.prod(self.exact.shape) < _ENOUGH_NEIGHBOURS:
            return False
        return bool((self._farthest <= _OUTLIER * self._usual() + FLUSHED).all())

    def measured(self, plain: Array | None, relative: float = 0) -> Measured:
        """`plain` is the function's result in its own precision, which is honest by definition."""
        xp = self._xp
        missed = self._zeros() if plain is None else self._distance(plain)
        if is_float(self.dtype):  # its last rounding is allowed for below
            missed[missed <= self._ulp(self._sizes) / 2] = 0
        bound = self._of_steps(missed) if self._whole else self._of_slopes(missed, relative)
        del missed
        if is_float(self.dtype):
            bound += self._storing(bound) + FLUSHED
        finite = xp.isfinite(self.exact)
        lost = plain is not None and plain.shape == finite.shape
        lost = lost and bool((finite & ~xp.isfinite(plain)).any())
        bound = xp.where(finite & xp.isfinite(bound), bound, 0.0)
        return Measured(self.exact, bound, self.dtype, lost)

    def _of_steps(self, missed: Array) -> Array:
        """Where several values tie, the nudges need not have met each of them."""
        flips = self._xp.maximum(self._farthest, missed)
        bound: Array = self._xp.where(flips > 0, _largest(flips), flips)
        return bound

    def _of_slopes(self, missed: Array, relative: float) -> Array:
        xp = self._xp
        stepped = self._farthest > _OUTLIER * xp.sqrt(self._squares)
        usual = xp.maximum(self._usual(relative), self._other_steps())
        usual = xp.maximum(usual, _OUTLIER * self._pooled(xp.where(stepped, 0, missed) ** 2))
        missed += xp.where(stepped, 0, missed)
        farthest = xp.maximum(self._farthest, missed, out=missed)
        bound: Array = xp.where(stepped, usual + farthest, xp.hypot(usual, farthest))
        return bound

    def _distance(self, other: Array) -> Array:
        """A nudge that leaves the function's domain, or changes a shape, says nothing."""
        if other.shape != self.exact.shape:
            return self._zeros()
        return _finite(abs(_in_float64(other) - _in_float64(self.exact)))

    def _usual(self, relative: float = 0) -> Array:
        """A few draws can all be small by chance, so each element gets what its like have shown."""
        squares, total = self._squares / self._turns, float(self._xp.square(self._sizes).sum())
        relative = max(relative, math.sqrt(float(squares.sum()) / total) if total else 0.0)
        usual: Array = self._xp.maximum(self._pooled(squares), relative * self._sizes)
        return usual

    def _other_steps(self) -> Array:
        """A kernel may take other steps, on values of the output's size: 2 / (1 + e) - 1 for tanh.

        Constants, such as a mask's, have no part in that size.
        """
        computed = self._xp.where(self._squares > 0, self._sizes, 0)
        return _STEPS * min(level(self.dtype) or EPS, EPS) * self._pooled(computed**2)

    def _pooled(self, squares: Array) -> Array:
        """Values to which a mask has added -1e9 lend nothing to the others."""
        if self._giants is None:
            return _along_lines(squares)
        others = _along_lines(self._xp.where(self._giants, 0, squares))
        pooled: Array = self._xp.where(self._giants, _along_lines(squares), others)
        return pooled

    def _storing(self, bound: Array) -> Array:
        """The last rounding. A float8, like a whole number, must be the nearest one."""
        gap = self._ulp(self._sizes + bound)
        if level(self.dtype) is None:
            return gap / 2
        return self._xp.maximum(gap.clip(None, 0.25), gap / 2) if self._whole else gap

    def _ulp(self, sizes: Array) -> Array:
        return ulp(sizes.reshape(-1), self.dtype).reshape(self.exact.shape)


def spreads(
    exact: Sequence[Array],
    dtypes: Sequence[str],
    settings: Sequence[Setting],
    evaluate: Callable[[Nudge, Setting], Sequence[Array]],
) -> list[Spread]:
    """Each output's spread under its setting. Outputs with one setting share their evaluations."""
    found = [Spread(values, dtype) for values, dtype in zip(exact, dtypes, strict=True)]
    for setting in dict.fromkeys(settings):
        places = [place for place, its in enumerate(settings) if its == setting]
        for turn in range(_MANY_TURNS):
            if turn == _FEW_TURNS and all(found[place].settled() for place in places):
                break
            one, mirrored = (evaluate(Nudge(turn, sign), setting) for sign in (1, -1))
            for place in places:
                found[place].add(one[place], mirrored[place])
    return found


def _giants(sizes: Array) -> Array | None:
    """Which are far larger than one, and than the small twentieth of all."""
    if _largest(sizes) <= _GIANT:
        return None
    positive = sizes[sizes > 0]
    some = positive[:: len(positive) // _SORTED_ELEMENTS | 1]
    giants: Array = sizes > _GIANT * max(1, float(library_of(sizes).quantile(some, 0.05)))
    return giants


def _largest(sizes: Array) -> float:
    return float(sizes.max()) if math.prod(sizes.shape) else 0.0


def _in_float64(values: Array) -> Array:
    xp = library_of(values)
    wide: Array = xp.asarray(values, dtype=xp.float64)
    return wide


def _finite(values: Array) -> Array:
    xp = library_of(values)
    finite: Array = xp.where(xp.isfinite(values), _in_float64(values), 0.0)
    return finite


def _along_lines(squares: Array) -> Array:
    """The largest root mean square of the lines through each element."""
    xp = library_of(squares)
    means = [squares.mean(axis, keepdims=True) for axis, n in enumerate(squares.shape) if n > 1]
    root: Array = xp.sqrt(reduce(xp.maximum, means) if math.prod(squares.shape) > 1 else squares)
    return root
