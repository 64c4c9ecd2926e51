"""Judge indices by the values that they point at, since several may be right at a tie."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelstudy.model.arrays import flat, namespace, size_of
from kernelstudy.model.dtypes import Array, bits, dtype_of, is_float


@dataclass(frozen=True)
class Selection:
    """Scores from which a top-k, a sort or an argmax picks along one axis."""

    scores: Array  # in float64 or int64
    axis: int
    picked: Array | None = None  # the picked scores, in order; by default all scores, sorted
    # How far rounding may move each score. None for scores that are given, and not computed.
    slack: Callable[[], Array] | None = None
    is_ordered: bool = True  # False if the picks may come in any order, as with `sorted=False`
    # If unordered: the positions of the results that must follow the picks' order.
    followers: frozenset[int] = frozenset()
    # Whether the scores may depend on an earlier selection, as when a router picks groups first.
    follows_another: bool = False
    others: str = "an unused index of an equal value"  # in a message: what else would be right


@dataclass(frozen=True)
class Ties:
    """Checks a result that holds indices into a selection's scores, accepting any tied index."""

    selection: Selection
    exact: Array  # the reference's indices, with as many axes as the scores

    def _at(self, values: Array, indices: Array) -> Array:
        taken: Array = namespace(values).take_along_axis(values, indices, axis=self.selection.axis)
        return taken

    @cached_property
    def _wanted(self) -> Array:
        return self._at(self.selection.scores, self.exact)

    @property
    def width(self) -> int:
        return int(self.selection.scores.shape[self.selection.axis])

    def fits(self) -> bool:
        """Whether the exact indices point at `picked`, or at its first or last few scores."""
        if not ((self.exact >= 0) & (self.exact < self.width)).all():
            return False
        picked, axis = self.selection.picked, self.selection.axis
        if picked is None:
            picked = namespace(self.exact).sort(self.selection.scores, axis=axis)
        if self.exact.shape[axis] > picked.shape[axis] or self._repeated(self.exact).any():
            return False
        ends = _ends(picked, axis, self.exact.shape[axis])
        return any(_equal(end, self._wanted).all() for end in ends)

    def tied(self) -> Array:
        """A flat mask of the exact indices whose score occurs more than once along the axis."""
        scores, axis, xp = self.selection.scores, self.selection.axis, namespace(self.exact)
        order = xp.argsort(scores, axis=axis)
        ordered = self._at(scores, order)
        tied = _equals_a_neighbour(ordered, axis, 1) | _equals_a_neighbour(ordered, axis, -1)
        return flat(self._at(self._at(tied, xp.argsort(order, axis=axis)), self.exact))

    def may_differ(self, has_moved: Array) -> Array:
        """A flat mask of the exact indices for which another may be right.

        `has_moved` marks the indices that changed when the reference ran again with random errors
        the size of roundings.
        """
        if not self.selection.slack:
            return self.tied()
        mask, xp = (self.tied() | has_moved).reshape(self.exact.shape), namespace(self.exact)
        if self.selection.follows_another:  # a different earlier pick can change any index here
            mask |= xp.any(mask, axis=self.selection.axis, keepdims=True)
        return flat(mask)

    def by_index(self, values: Array) -> Array:
        """Reshape flat values to the indices' shape, plus a last axis for each index's values."""
        shaped: Array = values.reshape(*self.exact.shape, -1)
        return shaped

    def _indices(self, got: Array) -> Array:
        xp = namespace(self.exact)
        indices: Array = xp.asarray(got, dtype=xp.int64).reshape(self.exact.shape)
        return indices

    def in_exact_order(self, got: Array, values: Array) -> Array:
        """Reorder the flat `values` from the order of the indices `got` to the exact order."""
        own = self._by_score(self._indices(got).clip(0, self.width - 1))
        ranks = namespace(own).argsort(self._by_score(self.exact), axis=self.selection.axis)
        # Move the bits, since torch cannot gather float8s or unsigned integers.
        moved = self._at(self.by_index(bits(values)), self._at(own, ranks)[..., None])
        return flat(moved).view(values.dtype)

    def picks_others(self, got: Array) -> Array:
        """For each line along the axis, whether `got` holds a different set of indices."""
        xp, axis = namespace(self.exact), self.selection.axis
        own, exact = (xp.sort(indices, axis=axis) for indices in (self._indices(got), self.exact))
        differs: Array = xp.any(own != exact, axis=axis, keepdims=True)
        return differs

    def _by_score(self, indices: Array) -> Array:
        """The order that sorts each line of indices by score, and at equal scores by index."""
        xp, axis = namespace(indices), self.selection.axis
        by_index = xp.argsort(indices, axis=axis)
        scores = self._at(self.selection.scores, self._at(indices, by_index))
        return self._at(by_index, xp.argsort(scores, axis=axis, stable=True))

    def wrong(self, got: Array) -> Array:
        """A flat mask of the indices that point at a wrong score, or repeat an earlier index."""
        got = self._indices(got)
        inside = got.clip(0, self.width - 1)
        found = self._at(self.selection.scores, inside)
        is_right = _equal(found, self._wanted)
        if self.selection.slack and not is_right.all():
            is_right |= self._may_rank_there(inside, self.selection.slack())
        return flat(~is_right | (got != inside) | self._repeated(got))

    def _may_rank_there(self, indices: Array, slack: Array) -> Array:
        """Whether each index's score, moved within its slack, can have the exact index's rank.

        The score of rank r lies between the r-th lower limit and the r-th upper limit.
        """
        xp, scores, axis = namespace(indices), self.selection.scores, self.selection.axis
        ranks = self._at(xp.argsort(xp.argsort(scores, axis=axis), axis=axis), self.exact)
        low, high = scores - slack, scores + slack
        least, most = (self._at(xp.sort(ends, axis=axis), ranks) for ends in (low, high))
        overlap: Array = (self._at(high, indices) >= least) & (self._at(low, indices) <= most)
        return overlap

    def _repeated(self, indices: Array) -> Array:
        xp, axis = namespace(indices), self.selection.axis
        order = xp.argsort(indices, axis=axis, stable=True)
        again = _equals_a_neighbour(self._at(indices, order), axis, 1)
        return self._at(again, xp.argsort(order, axis=axis))


def of_inputs(inputs: Sequence[Array]) -> Iterator[Selection]:
    """Guess the selections of a function whose steps cannot be traced: each input, on each axis."""
    for values in filter(size_of, inputs):
        scores = comparable(values)
        yield from (Selection(scores, axis) for axis in reversed(range(scores.ndim)))


def comparable(values: Array) -> Array:
    """The values in float64 or int64, which every array library can sort."""
    xp = namespace(values)
    wide: Array = xp.asarray(values, dtype=xp.float64 if is_float(dtype_of(values)) else xp.int64)
    return wide


def ties_of(selection: Selection, exact: Array) -> Ties | None:
    """The `Ties` of a flat integer result, or None unless it holds this selection's indices."""
    shape, xp = list(selection.scores.shape), namespace(exact)
    shape[selection.axis] = 1
    count, rest = divmod(len(exact), max(1, math.prod(shape)))
    if rest or not count:
        return None
    shape[selection.axis] = count
    ties = Ties(selection, xp.reshape(xp.asarray(exact, dtype=xp.int64), tuple(shape)))
    return ties if ties.fits() else None


def _ends(values: Array, axis: int, count: int) -> Iterator[Array]:
    before = (slice(None),) * axis
    for end in (values[(*before, slice(count))], values[(*before, slice(-count, None))]):
        yield end
        yield namespace(end).flip(end, axis=axis)


def _equal(values: Array, others: Array) -> Array:
    """Elementwise equality, in which a NaN equals a NaN."""
    same: Array = (values == others) | ((values != values) & (others != others))
    return same


def _equals_a_neighbour(values: Array, axis: int, shift: int) -> Array:
    """Whether each value equals the previous one along the axis, or for shift=-1 the next."""
    same = _equal(values, namespace(values).roll(values, shift, axis=axis))
    same[(*(slice(None),) * axis, 0 if shift > 0 else -1)] = False
    return same
