"""Turn an output's nudged values into an error bound for each element.

A nudged run multiplies values by 1 + z, for small random z that stand in for roundings. An
element's *move* is |nudged - exact|. Runs come in pairs, or turns: one with +z, and one with -z. A
move is *pooled* when it is averaged with the moves of other elements, such as those of its row.
docs/oracle.md has the formulas. Arrays are handled in pieces (slices of the first axis), on their
own device, to keep temporaries small.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, TypeVar

import numpy as np

from kernelstudy.model.arrays import (
    finite_part,
    in_float64,
    largest,
    namespace,
    pieces,
    size_of,
    sum_of_squares,
)
from kernelstudy.model.dtypes import EPS, Array, is_float, ulp
from kernelstudy.oracle.measured.packing import ROUNDED_UP, Packing, range_of
from kernelstudy.oracle.measured.rounding import FLUSHED, Nudge, is_whole, level, near_zero

Setting = TypeVar("Setting", bound=Hashable)
_ByPiece: TypeAlias = Callable[[slice], Array]  # gives a value for each element of a piece

# Take 3 pairs of nudged runs. Unless `Spread.settled` is then true, go on to 8 pairs, plus
# `Spread.extra_turns`.
_FEW_TURNS, _MANY_TURNS = 3, 8
_TOLERATED_OUTLIERS = 512
_ENOUGH_NEIGHBOURS = 16
# An element is an outlier if it moves over 7 times as far as its neighbours typically do. A nudge
# is 7 real roundings, so their bound would not cover its real error.
_OUTLIER = 7
_FAR = 6  # a distance, in standard deviations, that chance does not reach
# A kernel that computes the function by another formula is allowed this many more float32
# roundings.
_STEPS = 4
# A value this many times larger than the others, such as a mask's -1e9, is a giant.
_GIANT = 2.0**12
_SORTED_ELEMENTS = 1 << 22
# Elements are grouped by value: 32 groups on each side of zero, each as wide as RMS / 8.
_GROUPS, _GROUPS_IN_RMS = 32, 8


@dataclass(frozen=True)
class Measured:
    """One output. A kernel must be within `bound` of `exact`, or give the same NaN or inf."""

    exact: Array  # float64, unless the function gave integers
    bound: Array  # float32, unless `dtype` is float64
    dtype: str
    lost: bool = False  # in its own precision, the function overflows where `exact` is finite


class Spread:
    """How far the nudges have moved each element of one output from its exact value."""

    def __init__(self, exact: Array, dtype: str) -> None:
        self.exact, self.dtype, self._xp = exact, dtype, namespace(exact)
        # The output's shape, without the axes of length 1.
        self._shape = tuple(n for n in exact.shape if n != 1) or (1,)
        self._exact = exact.reshape(self._shape)
        self._pieces = list(pieces(self._exact))
        self._giant, self._whole = self._least_giant(), is_whole(exact)
        self._total = sum(sum_of_squares(self._sizes(at)) for at in self._pieces)
        self._packing = packing = Packing(self._exact, dtype)
        self._packed_farthest, self._packed_norms = packing.zeros(), packing.zeros()
        self._unpaired: Array | None = None  # the packed moves of a pair's first run
        self._turns = 0

    def _zeros(self, like: Array, dtype: str = "float64") -> Array:
        xp = self._xp
        zeros: Array = xp.zeros(like.shape, dtype=getattr(xp, dtype), device=like.device)
        return zeros

    def _sizes(self, at: slice) -> Array:
        sizes = finite_part(self._exact[at])
        self._xp.abs(sizes, out=sizes)
        return sizes

    def add(self, moved: Array) -> None:
        """Record one nudged run. Call this twice in a row for each pair: with +z, and with -z.

        Where the function is smooth, both runs move an element equally far. A jump, as in `round`,
        is crossed by only one of them. So only the smaller move is pooled with other elements'
        moves, and the larger one widens this element's bound alone.
        """
        xp, packing, distance = self._xp, self._packing, self._distance(moved)
        self._whole = self._whole and is_whole(moved)
        is_mirrored = self._unpaired is not None
        first = packing.zeros() if self._unpaired is None else self._unpaired
        for at in self._pieces:
            far, farthest = packing.rounded_up(distance(at)), self._packed_farthest[at]
            xp.maximum(farthest, far, out=farthest)
            if is_mirrored:
                near = packing.unpacked(xp.minimum(first[at], far))
                self._packed_norms[at] = packing.nearest(xp.sqrt(self._norms(at) ** 2 + near**2))
            else:
                first[at] = far
        self._unpaired = None if is_mirrored else first
        self._turns += is_mirrored

    def _farthest(self, at: slice) -> Array:
        return self._packing.unpacked(self._packed_farthest[at])

    def _norms(self, at: slice) -> Array:
        """sqrt(sum of d^2) over the pairs, where d is the smaller of a pair's two moves."""
        return self._packing.unpacked(self._packed_norms[at])

    def inexact_size(self) -> float:
        """The RMS of the values, without giants. It is 0 for whole numbers, which are exact."""
        squares = sum(map(sum_of_squares, map(self._without_giants(self._sizes), self._pieces)))
        return 0 if self._whole or not squares else math.sqrt(squares / size_of(self._exact))

    def settled(self) -> bool:
        """Whether no element is an outlier, so the runs can stop.

        It is False for an output of whole numbers. It is also False if the typical move rests on
        too few draws: if the output has under 16 elements, or if one element's moves are over half
        the L2 norm of all the moves.
        """
        if self._whole or math.prod(self._shape) < _ENOUGH_NEIGHBOURS:
            return False
        squares = sum(sum_of_squares(self._norms(at)) for at in self._pieces)
        if any(largest(self._norms(at)) > math.sqrt(squares) / 2 for at in self._pieces):
            return False
        return not self._outliers()

    def extra_turns(self) -> int:
        """How many pairs to add: one at 512 outliers, and one more each time their number doubles.

        Pooling does not cover an outlier, so its bound rests on its own moves. After 8 pairs, about
        2 outliers in a million have had only moves that are too small. Each further pair at least
        halves that rate.
        """
        return 0 if self._whole else (self._outliers() // _TOLERATED_OUTLIERS).bit_length()

    def _outliers(self) -> int:
        """How many elements have moved over 7 times as far as the others in their row and column.

        An element's own move is left out of that average. Otherwise no element on a short axis
        could stand out that far.
        """
        usual = self._usual(of_neighbours=True)
        return sum(
            int(self._xp.count_nonzero(self._farthest(at) > _OUTLIER * usual(at) + FLUSHED))
            for at in self._pieces
        )

    def measured(self, plain: Array | None, relative: float = 0) -> Measured:
        """Turn the moves into a bound, wide enough to pass `plain`, the function's ordinary result.

        `plain` was computed in the function's own precision. `relative` is a floor on each
        element's typical move, as a fraction of its exact value.
        """
        xp, bounds, lost = self._xp, self._missed(plain), False
        if plain is not None and plain.shape == self.exact.shape:
            own = plain.reshape(self._shape)
            lost = any(
                bool((xp.isfinite(self._exact[at]) & ~xp.isfinite(in_float64(own[at]))).any())
                for at in self._pieces
            )
        # To save memory, each piece of `plain`'s errors is overwritten by its bound.
        of_piece = self._of_steps(bounds) if self._whole else self._of_slopes(bounds, relative)
        most = float(xp.finfo(bounds.dtype).max)
        for at in self._pieces:
            bound = of_piece(at)
            if is_float(self.dtype):
                bound += self._storing(self._sizes(at) + bound) + near_zero(self.dtype)
            bound = finite_part(bound * ROUNDED_UP).clip(None, most)
            bounds[at] = xp.where(xp.isfinite(self._exact[at]), bound, 0.0)
        return Measured(self.exact, bounds.reshape(self.exact.shape), self.dtype, lost)

    def _missed(self, plain: Array | None) -> Array:
        """Each element's |plain - exact|, or zero where that is at most half an ulp."""
        missed = self._zeros(self._exact, range_of(self.dtype))
        if plain is None:
            return missed
        distance = self._distance(plain)
        for at in self._pieces:
            far = distance(at)
            if is_float(self.dtype):  # `_storing` already allows for the final rounding
                far *= far > ulp(self._sizes(at), self.dtype) / 2
            missed[at] = far * ROUNDED_UP
        return missed

    def _of_steps(self, missed: Array) -> _ByPiece:
        """The bound of an output of whole numbers.

        It is zero for an element that never moved, and otherwise the largest move in the whole
        output. An element's own largest move is not enough, since the nudges may have reached only
        some of several tied answers.
        """
        widest = max([largest(missed), *(largest(self._farthest(at)) for at in self._pieces)])
        return lambda at: widest * in_float64((self._farthest(at) > 0) | (missed[at] > 0))

    def _of_slopes(self, missed: Array, relative: float) -> _ByPiece:
        """The bound of a non-integer output: the pooled error, combined with the element's own."""
        xp = self._xp

        def stepped(at: slice) -> Array:
            found: Array = self._farthest(at) > _FAR * self._norms(at)
            return found

        nudged, other_steps = self._by_value(self._usual(relative)), self._other_steps()
        usually_missed = self._pooled(
            lambda at: xp.where(stepped(at), 0.0, in_float64(missed[at])) ** 2
        )

        def bound(at: slice) -> Array:
            usual = reduce(xp.maximum, (nudged(at), other_steps(at), _FAR * usually_missed(at)))
            steps, own = stepped(at), in_float64(missed[at])
            farthest = xp.maximum(self._farthest(at), xp.where(steps, own, 2 * own))
            found: Array = xp.where(steps, usual + farthest, xp.hypot(usual, farthest))
            return found

        return bound

    def _distance(self, other: Array) -> _ByPiece:
        """|other - exact|. It is zero if the nudge changed the shape, or gave a NaN or an inf."""
        if other.shape != self.exact.shape:
            return lambda at: self._zeros(self._exact[at])
        other = other.reshape(self._shape)

        def distance(at: slice) -> Array:
            far = finite_part(in_float64(other[at]) - in_float64(self._exact[at]))
            self._xp.abs(far, out=far)
            return far

        return distance

    def _usual(self, relative: float = 0, of_neighbours: bool = False) -> _ByPiece:
        """Each element's typical move: at least the RMS move of its row and of its column.

        An element's own few draws can all be small by chance. The typical move is also at least
        |exact| times the relative RMS move of the whole output. Giants (see `_GIANT`) would
        dominate that RMS, so it leaves them out for any element that is not a giant.
        """
        xp, giant = self._xp, self._giant
        pooled = self._pooled(lambda at: self._norms(at) ** 2 / self._turns, of_neighbours)
        of_all = max(relative, self._relative_move(self._norms, self._total))
        if giant == math.inf:
            return lambda at: xp.maximum(pooled(at), of_all * self._sizes(at))
        total = sum(map(sum_of_squares, map(self._without_giants(self._sizes), self._pieces)))
        of_others = max(relative, self._relative_move(self._without_giants(self._norms), total))

        def usual(at: slice) -> Array:
            sizes = self._sizes(at)
            least = xp.where(sizes > giant, of_all * sizes, of_others * sizes)
            found: Array = xp.maximum(pooled(at), least)
            return found

        return usual

    def _relative_move(self, norms: _ByPiece, total: float) -> float:
        """The RMS move over the RMS value. `total` is the sum of the squares of the values."""
        squares = sum(sum_of_squares(norms(at)) for at in self._pieces)
        return math.sqrt(squares / self._turns / total) if total else 0

    def _without_giants(self, values: _ByPiece) -> _ByPiece:
        return lambda at: self._xp.where(self._sizes(at) > self._giant, 0.0, values(at))

    @np.errstate(all="ignore")
    def _by_value(self, usual: _ByPiece) -> _ByPiece:
        """Raise `usual` to the RMS move of the elements that have about the same value.

        An activation amplifies errors where it is steep, so a row where it is mostly flat would
        give its few steep elements too tight a bound. Each move is weighted by 1 / usual^2, so that
        rows with large errors do not widen the bounds of rows with small ones.
        """
        if size_of(self._exact) < _GROUPS * _ENOUGH_NEIGHBOURS or not 0 < self._total < math.inf:
            return usual
        xp, width = self._xp, math.sqrt(self._total / size_of(self._exact)) / _GROUPS_IN_RMS

        def groups(at: slice) -> Array:
            steps = xp.ceil(finite_part(self._exact[at]) / width).clip(-_GROUPS, _GROUPS)
            found: Array = xp.asarray(steps + _GROUPS, dtype=xp.int64)
            return found

        squares, weights, count = 0.0, 0.0, 2 * _GROUPS + 1
        for at in self._pieces:
            own, weight = groups(at).reshape(-1), finite_part(usual(at) ** -2.0).reshape(-1)
            weighted = self._norms(at).reshape(-1) ** 2 * weight
            squares += xp.bincount(own, weights=weighted, minlength=count)
            weights += xp.bincount(own, weights=weight, minlength=count)
        moves = xp.sqrt(finite_part(xp.asarray(squares / weights / self._turns)))
        # Round to 8 bits, so the bound does not depend on the order in which a GPU added.
        moves = self._packing.unpacked(self._packing.nearest(moves))
        return lambda at: xp.maximum(usual(at), moves[groups(at)])

    def _other_steps(self) -> _ByPiece:
        """The error allowed for another formula, such as 2 / (1 + exp(-2x)) - 1 for tanh(x).

        That is 4 roundings of the RMS value of the element's row or column. Elements that no nudge
        moves, such as a mask's constants, count as zero in that RMS.
        """
        pooled = self._pooled(lambda at: (self._sizes(at) * (self._packed_norms[at] > 0)) ** 2)
        return lambda at: _STEPS * min(level(self.dtype) or EPS, EPS) * pooled(at)

    def _pooled(self, squares: _ByPiece, of_neighbours: bool = False) -> _ByPiece:
        """`_along_lines`, except that giants, such as -1e9, widen only other giants' bounds."""
        of_all, xp, giant = self._along_lines(squares, of_neighbours), self._xp, self._giant
        if giant == math.inf:
            return of_all
        others = self._along_lines(self._without_giants(squares), of_neighbours)
        return lambda at: xp.where(self._sizes(at) > giant, of_all(at), others(at))

    def _along_lines(self, squares: _ByPiece, of_neighbours: bool) -> _ByPiece:
        """For each element, the largest of sqrt(mean(squares)) over its row, its column, and so on.

        With `of_neighbours`, each mean leaves out the element itself. The result may have axes of
        length 1, which broadcast against the piece.
        """
        xp, axes = self._xp, range(len(self._shape))
        # Allocate these first, since keeping a small block from each piece would fragment the heap.
        down, *across = (self._zeros(self._exact[(slice(None),) * a + (slice(1),)]) for a in axes)
        for at in self._pieces:
            piece = squares(at)
            down += xp.sum(piece, axis=0, keepdims=True)
            for axis, means in enumerate(across, 1):
                means[at] = xp.mean(piece, axis=axis, keepdims=True)
        down /= max(1, self._shape[0])

        def of_the_others(at: slice) -> Array:
            own, lines = squares(at), (down, *(means[at] for means in across))
            pairs = zip(self._shape, lines, strict=True)
            others = ((count * means - own) / max(1, count - 1) for count, means in pairs)
            found: Array = xp.sqrt(reduce(xp.maximum, others).clip(0, None))
            return found

        if of_neighbours:
            return of_the_others
        for means in (down, *across):
            xp.sqrt(means, out=means)
        return lambda at: reduce(xp.maximum, (means[at] for means in across), down)

    def _storing(self, sizes: Array) -> Array:
        """The error allowed for rounding the result to its dtype: one ulp.

        A float8 gets half an ulp, so it must be the nearest one. Whole numbers get at most 0.25, or
        half an ulp if that is more, so that the next whole number fails.
        """
        gap = ulp(sizes, self.dtype)
        if level(self.dtype) is None:
            return gap / 2
        return self._xp.maximum(gap.clip(None, 0.25), gap / 2) if self._whole else gap

    def _least_giant(self) -> float:
        """The size above which a value is a giant: 4096 * max(1, 5th percentile of sizes)."""
        if all(largest(self._sizes(at)) <= _GIANT for at in self._pieces):
            return math.inf
        xp, step = self._xp, size_of(self._exact) // _SORTED_ELEMENTS | 1
        parts = (sizes[sizes > 0][::step] for sizes in map(self._sizes, self._pieces))
        some = xp.sort(xp.concat([xp.asarray(part, copy=True) for part in parts]))
        below, share = divmod(0.05 * (len(some) - 1), 1)
        low, high = (float(some[min(int(below) + i, len(some) - 1)]) for i in (0, 1))
        return _GIANT * max(1, low + share * (high - low))


def spreads(
    exact: Sequence[Array],
    dtypes: Sequence[str],
    settings: Sequence[Setting],
    evaluate: Callable[[Nudge, Setting], Sequence[Array]],
) -> list[Spread]:
    """Run the nudged pairs, and return each output's spread.

    An output's setting, such as its dtype's spacing, tells `evaluate` how large the nudges are.
    Outputs with the same setting share their runs.
    """
    found = [Spread(values, dtype) for values, dtype in zip(exact, dtypes, strict=True)]
    for setting in dict.fromkeys(settings):
        own = {place: found[place] for place, its in enumerate(settings) if its == setting}
        for turn in _turns(own.values()):
            for sign in (1, -1):
                moved = evaluate(Nudge(turn, sign), setting)
                for place, spread in own.items():
                    spread.add(moved[place])
                del moved  # free it before the next run
    return found


def _turns(found: Collection[Spread]) -> Iterator[int]:
    """Yield 0, 1, 2, ..., one number for each pair of runs that any of these spreads needs."""
    yield from range(_FEW_TURNS)
    if not all(spread.settled() for spread in found):
        yield from range(_FEW_TURNS, _MANY_TURNS)
        yield from range(_MANY_TURNS, _MANY_TURNS + max(spread.extra_turns() for spread in found))
