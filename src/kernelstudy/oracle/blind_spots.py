"""Find what the check of a case leaves out, and whether a plainly wrong kernel would pass it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from kernelstudy.method.judging import Expected
from kernelstudy.model.arrays import (
    count,
    element,
    first_true,
    in_float64,
    is_near,
    namespace,
    pieces,
    sum_of_squares,
)
from kernelstudy.model.dtypes import Array, widened
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.operator import Rows

_FEW_ELEMENTS = 1 << 10
# A median bound above this share of the result's RMS is too wide to catch a wrong kernel. A typical
# share in bfloat16 is 0.05.
_WIDE = 0.25
_WIDE_RMS = 0.5  # a limit on the relative RMS error above this would pass 0.5 * exact
# Two calls of a function that is not random can still add in different orders, as atomics do.
# That moves a result by less than these shares of its norm.
_ORDER, _ORDER_IN_16_BITS = 1e-4, 1e-2


@dataclass(frozen=True)
class BlindSpots:
    # What the check leaves out. These are reported, but a pass still counts.
    doubts: list[str] = field(default_factory=list)
    cannot_tell: list[str] = field(default_factory=list)  # why a wrong kernel would pass too


def blind_spots(oracle: Oracle) -> BlindSpots:
    """Find the weaknesses of the check, on the inputs that `oracle` reads."""
    problem, found = oracle.problem, BlindSpots(list(oracle.problem.notes))
    if problem.ignores_inputs:
        found.cannot_tell.append("the reference gives the same outputs on other inputs")
    if problem.accepts:
        return _blind_spots_of_accept(oracle)
    if problem.tolerance:
        rtol, atol = problem.tolerance
        found.doubts.append(
            f"The bound allows a stated tolerance, of rtol {rtol:g} and atol {atol:g}"
        )
    # A shipped operator's derived bound is known to be tight. And a kernel that samples gets a test
    # of its distribution, which a constant would fail.
    if oracle.operator.reference.is_derived or problem.samples:
        return found
    first_rows = oracle.rows(next(oracle.chunks()))
    first = oracle.expect(first_rows)
    if not problem.tolerance and _is_random(oracle, first_rows):
        found.cannot_tell.append(
            "the reference gives other results each time on the same inputs. Pass its random "
            "values or its state in as an argument"
        )
        return found
    limits = oracle.operator.reference.rms_limits
    blind = {
        place: why
        for place, why in _blind_results(oracle, first).items()
        if limits.get(first[place].operand.name, math.inf) > _WIDE_RMS
    }
    excused = (
        blind.keys() & oracle.operator.reference.incidental if len(blind) < len(first) else set()
    )
    found.cannot_tell.extend(why for place, why in blind.items() if place not in excused)
    if excused:
        found.doubts.append(
            f"A wrong value could pass in {len(excused)} of the {len(first)} checked tensors, such "
            f"as {first[min(excused)].operand.name}, which are constant or mostly rounding error"
        )
    for place, expected in enumerate(first):
        if place not in blind and namespace(expected.exact).isnan(expected.exact).any():
            found.doubts.append(
                f"The exact {expected.operand.name} holds NaN on the timed inputs. If that is "
                "not meant, give the problem other inputs"
            )
    return found


def _blind_results(oracle: Oracle, first: Sequence[Expected]) -> dict[int, str]:
    """For each result in which a wrong kernel would pass, map its position to the reason.

    The first rows may be padding, so a result is listed only if that is so in every chunk of rows.
    """
    blind = {place: why for place, one in enumerate(first) if (why := _why_blind(one))}
    for index in islice(oracle.chunks(), 1, None):
        if not blind:
            break
        later = oracle.expect(oracle.rows(index))
        blind = {place: why for place, why in blind.items() if _why_blind(later[place])}
    return blind


def _why_blind(expected: Expected) -> str:
    name = expected.operand.name
    if expected.ties:  # the bound of indices is wide only because `ties` checks them separately
        expected = replace(expected, bound=0 * expected.bound)
    if answer := trivial_answer(*_deciding(expected).limits()):
        return f"{answer} would pass as {name} on the timed inputs. Use other inputs"
    if width := _too_wide(expected):
        return (
            f"the error bound of {name} is typically {width:.0%} of that result's size. "
            "Other sizes or a wider dtype may give a tighter bound"
        )
    return ""


def _deciding(expected: Expected) -> Expected:
    """Copy to the host the few elements that decide whether one constant would pass everywhere.

    Each slice of the result gives four: the one with the highest lower limit, the one with the
    lowest upper limit, a NaN, and a number.
    """
    if len(expected.exact) <= _FEW_ELEMENTS:
        return expected.on_the_host()
    xp, places = namespace(expected.exact), []
    for at in pieces(expected.exact):
        exact, bound = in_float64(expected.exact[at]), expected.bound[at]
        exact = xp.where(bound == math.inf, 0.0, exact)
        nans = xp.isnan(exact)
        found = xp.argmax(exact - bound), xp.argmin(exact + bound), *map(first_true, (nans, ~nans))
        places += [at.start + int(place) for place in found]
    exact, bound = (
        np.concatenate([element(values, place) for place in places])
        for values in (expected.exact, expected.bound)
    )
    return Expected(expected.operand, 0, exact, bound)


def _is_random(oracle: Oracle, rows: Rows) -> bool:
    """Whether two calls of the reference differ. A measured bound would count that as rounding."""
    evaluate = oracle.operator.reference.evaluate
    return evaluate is not None and any(map(differ_at_random, evaluate(rows), evaluate(rows)))


def differ_at_random(one: Array, other: Array) -> bool:
    return not is_near(one, other, _ORDER_IN_16_BITS if one.itemsize <= 2 else _ORDER)


def _too_wide(expected: Expected) -> float:
    """The median bound divided by the RMS of the exact values, or 0 if that is at most 0.25."""
    xp, squares, total = namespace(expected.exact), 0.0, 0
    judged = xp.empty_like(expected.bound, dtype=xp.bool)
    for at in pieces(judged):
        judged[at] = xp.isfinite(expected.exact[at]) & xp.isfinite(expected.bound[at])
        exact = xp.where(judged[at], in_float64(expected.exact[at]), 0.0)
        squares, total = squares + sum_of_squares(exact), total + count(judged[at])
    size = math.sqrt(squares / max(1, total))
    if not size or 2 * count(judged & (expected.bound > _WIDE * size)) < total:
        return 0
    width = float(xp.median(expected.bound[judged])) / size
    return width if width > _WIDE else 0


def _blind_spots_of_accept(oracle: Oracle) -> BlindSpots:
    doubt = "The operator's accept(...) judges the results, and the audit cannot repeat that"
    rows = oracle.rows(range(oracle.problem.rows))
    expected = oracle.expect(rows)
    zeros = [namespace(one.exact).zeros_like(one.exact) for one in expected]
    passes = oracle.judge(rows, expected, zeros).ok
    return BlindSpots([doubt], ["accept(...) passes zeros"] if passes else [])


def trivial_answer(low: Array, high: Array) -> str:
    """Which answer fits between all limits: "zeros", "a constant", or "" for neither."""
    low, high = widened(low), widened(high)
    if not len(low) or 0 < (nans := count(np.isnan(low))) < len(low):
        return ""
    if (floor := low.max()) > (ceiling := high.min()):
        return ""
    if not nans and floor <= 0 <= ceiling:
        return "zeros"
    return "a constant" if len(low) > 1 else ""  # any scalar result is a constant
