"""Check a result's values against their exact values and bounds, or against stored limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernelstudy.method.accuracy import Accuracy, accuracy_of
from kernelstudy.method.ties import Ties
from kernelstudy.model.arrays import (
    beside,
    count,
    device_of,
    element,
    finite_part,
    first_true,
    flat,
    in_float64,
    largest,
    moved_to,
    namespace,
    pieces,
    where,
)
from kernelstudy.model.dtypes import (
    Array,
    dtype_of,
    is_float,
    narrowed,
    on_the_host,
    spacing_at_one,
    widened,
)
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import TIMED, Fault

_TINY = np.finfo(np.float64).tiny
_LEEWAY_SPACINGS = 8
_LIMITS_PIECE = 16_000  # elements, whose float64 copies stay in cache
_LEAST_DIVISOR, _FARTHEST = 1e-8, 1e30  # 1e30 stands for infinity, which JSON lacks


@dataclass(frozen=True)
class Finding:
    """The worst error as a fraction of the bound, and the first element beyond it, if any."""

    worst: float = 0.0
    checked: int = 0
    wrong: int = 0
    first: Fault | None = None
    # By a result's name: the largest distance of an element from its limits, exact ± bound.
    excess: Mapping[str, float] = field(default_factory=dict)
    accuracy: Accuracy = field(default_factory=Accuracy)  # only of whole results

    @property
    def ok(self) -> bool:
        return self.first is None

    def then(self, later: "Finding") -> "Finding":
        counts = self.checked + later.checked, self.wrong + later.wrong
        earlier = {name: max(far, later.excess.get(name, 0)) for name, far in self.excess.items()}
        fault, excess = self.first or later.first, {**later.excess, **earlier}
        accuracy = self.accuracy.then(later.accuracy)
        return Finding(max(self.worst, later.worst), *counts, fault, excess, accuracy)

    def with_accuracy(self, expected: Sequence["Expected"], results: Sequence[Array]) -> "Finding":
        accuracy = self.accuracy
        for one, got in zip(expected, results, strict=True):
            if not one.ties:  # the result holds indices, which have no RMS error
                accuracy = accuracy.then(accuracy_of(one.operand, one.exact, got))
        return replace(self, accuracy=accuracy)

    def within(self, rms_limits: Mapping[str, float]) -> "Finding":
        """Add a fault for the first result whose relative RMS error is beyond its limit."""
        for name, (apart, norm) in self.accuracy.squares.items() if self.ok else ():
            if name in rms_limits and apart > (limit := rms_limits[name]) ** 2 * norm:
                message = f"wrong output: {name} has an RMS error beyond its limit of {limit:.2g}"
                return replace(self, first=Fault("wrong", message))
        return self

    def is_within(self, leeway: Mapping[str, float]) -> bool:
        """Whether the check passed, or no result missed its limits by more than its `leeway`."""
        near = (name in leeway and far <= leeway[name] for name, far in self.excess.items())
        return self.ok or (bool(self.excess) and all(near))

    def fault(self, input_class: str = TIMED) -> Fault | None:
        counts = (self.wrong, self.checked) if self.wrong else None
        fault = self.first and replace(self.first, input_class=input_class, count=counts)
        fault = fault and self.accuracy.explaining(fault)
        if fault and math.inf in self.excess.values():  # no tolerance passes a wrong index
            return replace(fault, tolerance=None)
        return fault


@dataclass(frozen=True)
class Expected:
    """The exact values of a result's flat elements from `start` on, and how far each may be off.

    An element must match exactly if its bound is zero, or if `exact` is NaN or infinite. With an
    infinite bound, any value passes.
    """

    operand: Operand
    start: int
    exact: Array
    bound: Array
    # Set if the result holds indices, as from a top-k. `bound` then passes any value at a tie, and
    # `ties` checks that the index points at an equal score.
    ties: Ties | None = None
    # Set if the elements may come in any order, as long as that order matches the order of these
    # indices. `in_order` restores the exact values' order.
    order: Ties | None = None

    def with_ties(self, ties: Ties) -> "Expected":
        bound = ties.width * in_float64(ties.may_differ(self.bound > 0))
        order = None if ties.selection.is_ordered else ties
        return replace(self, bound=bound, ties=ties, order=order)

    def in_any_order(self) -> "Expected":
        """Widen the bounds so that any order of the picks passes, for a check without the indices.

        Each element may then have any value within the limits of its line along the top-k's axis.
        """
        if not self.order:
            return self
        xp, axis = namespace(self.exact), self.order.selection.axis
        exact, bound = (self.order.by_index(in_float64(x)) for x in (self.exact, self.bound))
        with np.errstate(invalid="ignore"):
            above = xp.max(exact + bound, axis=axis, keepdims=True) - exact
            below = exact - xp.min(exact - bound, axis=axis, keepdims=True)
        bound = flat(xp.maximum(above, below))
        return replace(self, bound=xp.where(xp.isnan(bound), math.inf, bound), order=None)

    def anything(self) -> "Expected":
        """A copy with infinite bounds, so that any value passes."""
        xp = namespace(self.exact)
        exact, bound = xp.zeros_like(self.exact), xp.full_like(self.bound, math.inf)
        return Expected(self.operand, self.start, exact, bound)

    @property
    def span(self) -> range:
        return range(self.start, self.start + len(self.exact))

    def part(self, span: range) -> "Expected":
        """The expected values of the elements `span`, for checking them without the others."""
        return self.in_any_order()._piece(span)

    def _piece(self, span: range) -> "Expected":
        within = slice(span.start - self.start, span.stop - self.start)
        return Expected(self.operand, span.start, self.exact[within], self.bound[within])

    def on_the_host(self) -> "Expected":
        """A copy in host memory. Meant for a few elements, since it copies them all."""
        exact, bound = (on_the_host(values).copy() for values in (self.exact, self.bound))
        return Expected(self.operand, self.start, exact, bound)

    def judge(self, got: Array) -> Finding:
        """Check `got`, in pieces, on the device that holds the exact values."""
        if len(got) != len(self.exact):
            raise ValueError(f"{len(got)} values cannot be judged by {len(self.exact)}")
        finding, device = Finding(), device_of(self.exact)
        for at in pieces(self.exact):
            with np.errstate(all="ignore"):
                later = self._piece(self.span[at])._judge_piece(moved_to(got[at], device))
            finding = finding.then(later)
        if not (self.ties and finding.ok and finding.worst):
            return finding
        if not (wrong := self.ties.wrong(moved_to(got, device))).any():
            return replace(finding, worst=0.0)
        found, wanted = (element(x, first_true(wrong))[0] for x in (got, self.exact))
        fault = wrong_value(self.operand, self.start + first_true(wrong), found, wanted)
        fault = replace(fault, exact=f"{wanted}, or {self.ties.selection.others}")
        excess = {self.operand.name: math.inf}
        return replace(finding, worst=math.inf, wrong=count(wrong), first=fault, excess=excess)

    def _judge_piece(self, got: Array) -> Finding:
        xp, got, exact = namespace(got), _numbers(got), in_float64(self.exact)
        fraction = in_float64(got) - exact
        xp.abs(fraction, out=fraction)
        if not is_float(dtype_of(got)):  # beyond 2^53, float64 cannot tell neighbours apart
            xp.maximum(fraction, in_float64(got != self.exact), out=fraction)
        fraction /= in_float64(self.bound).clip(_TINY, None)
        worst = largest(fraction)
        if math.isnan(worst):
            matched = (got == self.exact) | (xp.isnan(got) & xp.isnan(exact))
            matched |= self.bound == math.inf
            fraction = xp.where(matched, 0.0, xp.where(xp.isnan(fraction), math.inf, fraction))
            worst = largest(fraction)
        if worst <= 1:
            return Finding(worst, len(got))
        beyond = fraction > 1
        at = first_true(beyond)
        found, wanted, allowed = (element(x, at)[0] for x in (got, self.exact, self.bound))
        bound = f"{allowed:.2g}" if 0 < allowed < math.inf else ""
        fault = wrong_value(self.operand, self.start + at, found, wanted, bound)
        excess = {self.operand.name: math.inf}  # a wrong integer is never merely inexact
        if is_float(self.operand.dtype):
            excess = _excess(self.operand, beyond, got, *self.limits())
        return Finding(worst, len(got), count(beyond), fault, excess)

    def distances(self, got: Array) -> tuple[float, float]:
        """The largest absolute and relative error. An unexpected NaN counts as 1e30."""
        if self.ties and self.judge(got).ok:
            return 0.0, 0.0
        xp, farthest = namespace(self.exact), [0.0, 0.0]
        for at in pieces(self.exact):
            exact, found = (
                in_float64(self.exact[at]),
                in_float64(_numbers(beside(self.exact, got[at]))),
            )
            with np.errstate(all="ignore"):
                matched = (found == exact) | (xp.isnan(found) & xp.isnan(exact))
                absolute = abs(found - exact)
                for place, errors in enumerate(
                    (absolute, absolute / (abs(exact) + _LEAST_DIVISOR))
                ):
                    far = largest(xp.nan_to_num(xp.where(matched, 0.0, errors), nan=math.inf))
                    farthest[place] = max(farthest[place], min(far, _FARTHEST))
        return farthest[0], farthest[1]

    def limits(self) -> tuple[Array, Array]:
        """The lowest and highest values that pass, rounded to the result's dtype.

        Rounding is monotonic, so a passing value stays within them. Integers' limits are computed
        on the host.
        """
        dtype, xp = self.operand.dtype, namespace(self.exact)
        if not is_float(dtype):
            return _integer_limits(on_the_host(self.exact), on_the_host(self.bound), dtype)
        exact = xp.where(self.bound == math.inf, 0.0, in_float64(self.exact))
        bound = xp.where(xp.isfinite(exact), self.bound, 0.0)
        ends = exact - bound, exact + bound
        if dtype == "float8_e4m3fn":  # it has no infinity: a cast beyond 448 may give NaN
            ends = ends[0].clip(-448, 448), ends[1].clip(-448, 448)
        return narrowed(ends[0], dtype), narrowed(ends[1], dtype)


def in_order(
    expected: Sequence[Expected], results: Sequence[Array]
) -> tuple[list[Expected], list[Array]]:
    """Reorder each result of an unsorted top-k to match the order of its exact values.

    If a line along the top-k's axis holds a different index because of a tie, the values that go
    with its indices do not match place by place. That line gets the bounds of `in_any_order`.
    """
    found, ordered = list(expected), list(results)
    for place, one in enumerate(expected):
        if ties := one.order:
            got = indices_of(ties, expected, results)
            ordered[place] = ties.in_exact_order(got, beside(got, results[place]))
            tight, loose = (ties.by_index(x.bound) for x in (one, one.in_any_order()))
            bound = where(ties.picks_others(got)[..., None], loose, in_float64(tight))
            found[place] = replace(one, bound=flat(bound), order=None)
    return found, ordered


def indices_of(ties: Ties, expected: Sequence[Expected], results: Sequence[Array]) -> Array:
    """The result that holds the indices which `ties` checks, moved to the device of its scores."""
    pairs = zip(expected, results, strict=True)
    return beside(ties.exact, next(got for one, got in pairs if one.ties is ties))


def _integer_limits(exact: Array, bound: Array, dtype: str) -> tuple[Array, Array]:
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    lower, upper = np.ceil(exact - bound), np.floor(exact + bound)
    # The largest 64-bit integers have no float64, so those limits are set and not converted.
    low, high = (
        np.where(end >= most, np.array(most, dtype), narrowed(np.maximum(end, least), dtype))
        for end in (lower, upper)
    )
    whole = narrowed(exact, dtype)
    return np.where(bound > 0, low, whole), np.where(bound > 0, high, whole)


def judge_limits(operand: Operand, start: int, got: Array, low: Array, high: Array) -> Finding:
    """Check flat elements against stored limits. Where a limit is NaN, the value must be NaN."""
    finding = Finding()
    for first in range(0, len(got), _LIMITS_PIECE):
        parts = (values[first : first + _LIMITS_PIECE] for values in (got, low, high))
        finding = finding.then(_judge_by_limits(operand, start + first, *parts))
    return finding


def _judge_by_limits(operand: Operand, start: int, got: Array, low: Array, high: Array) -> Finding:
    got, low, high = map(_numbers, (got, low, high))
    if (within := (low <= got) & (got <= high)).all():
        return Finding(0.0, len(got))
    beyond = ~(within | (np.isnan(got) & np.isnan(low)))
    beyond &= ~((low == -np.inf) & (high == np.inf))
    if not beyond.any():
        return Finding(0.0, len(got))
    at = int(beyond.argmax())
    fault = wrong_value(operand, start + at, got[at], f"{low[at]} to {high[at]}")
    excess = _excess(operand, beyond, got, low, high)
    return Finding(np.inf, len(got), int(beyond.sum()), fault, excess)


def _excess(
    operand: Operand, beyond: Array, got: Array, low: Array, high: Array
) -> dict[str, float]:
    """How far the worst element lies outside its limits, by the result's name.

    An excess under 8 * epsilon * |element| counts as 0. `leeway_of` is meant to allow that much
    too, but it sees only a part of the result, which may lack the largest values.
    """
    xp = namespace(got)
    got, low, high = (in_float64(_numbers(values)) for values in (got, low, high))
    with np.errstate(invalid="ignore"):
        outside = xp.maximum(low - got, got - high)
        if is_float(operand.dtype):
            own = _LEEWAY_SPACINGS * spacing_at_one(operand.dtype) * xp.minimum(abs(low), abs(high))
            beyond = beyond & ~(outside < own)
        farthest = largest(xp.where(beyond, outside, 0.0))
    return {operand.name: math.inf if math.isnan(farthest) else max(farthest, 0.0)}


def leeway_of(expected: Sequence[Expected]) -> dict[str, float]:
    """Each result's *leeway*: how far a baseline may miss its limits and still get a ratio.

    Such a baseline is reported as "inexact". The leeway is 8 * epsilon * max|exact|, with the
    dtype's epsilon. That allows for library code that rounds each step to the result's own dtype.
    """
    found: dict[str, float] = {}
    for one in expected:
        name, dtype = one.operand.name, one.operand.dtype
        if is_float(dtype) and one.operand.itemsize > 1:
            size = largest(abs(finite_part(one.exact)))
            leeway = float(f"{_LEEWAY_SPACINGS * spacing_at_one(dtype) * size:.3g}")
            found[name] = max(leeway, found.get(name, 0))
    return found


def wrong_value(operand: Operand, at: int, got: object, exact: object, bound: str = "") -> Fault:
    has, wanted = (
        f"{value:.9g}" if isinstance(value, float | np.floating) else str(value)
        for value in (got, exact)
    )
    return Fault(
        "wrong", "wrong output", TIMED, operand.index(at), has, wanted, operand.name, bound
    )


def _numbers(values: Array) -> Array:
    """The values in a dtype that can be compared.

    A bool becomes its byte, so that the fill pattern of an unwritten output is not `True`.
    """
    if (dtype := dtype_of(values)) == "bool":
        as_bytes: Array = values.view(namespace(values).uint8)
        return as_bytes
    return values if dtype in ("float32", "float64") else widened(values)
