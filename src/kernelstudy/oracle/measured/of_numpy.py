"""Exact outputs and bounds for a function whose steps cannot be traced, such as a NumPy one.

The function runs again with its arguments *nudged*: multiplied by random factors near 1, which
stand for roundings (rounding.py). How far the outputs move gives their bounds (spread.py).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from kernelstudy.method.seeded import PERIOD
from kernelstudy.model.arrays import count_apart, device_of, flat, is_array, size_of
from kernelstudy.model.dtypes import EPS, Array, dtype_of, narrowed, widened
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import REACH, Nudge, level, normals, sum_error
from kernelstudy.oracle.measured.spread import Measured, spreads

_THINNING = 8
_PROBE = 2.0**-8  # the relative size of the nudges in `_terms`: enough to show in any sum


def evaluate(
    reference: Callable[..., Any], call: Call, floats: dict[int, Array] | None = None
) -> list[Array]:
    """The reference's results, with floats in float64. `floats` replaces arguments by position."""
    floats = floats or {}
    given = [
        floats[i] if i in floats else widened(x) if is_array(x) else x
        for i, x in enumerate(call.arguments)
    ]
    with np.errstate(all="ignore"):
        parts = call.results(reference, given)
    return [widened(part if device_of(part) else np.asarray(part)) for part in parts]


@np.errstate(all="ignore")
def measure(
    reference: Callable[..., Any], call: Call, dtypes: Sequence[str], exact: Sequence[Array]
) -> list[Measured]:
    """Measure each result's bound. `exact` is from `evaluate`: outputs, then mutated arguments."""
    movable = call.movable(partial(_attempt, reference, call))

    def nudged(nudge: Nudge, setting: tuple[float, float]) -> Sequence[Array]:
        floats = {i: nudge.argument(call.arguments[i], i, *setting) for i in movable}
        return _attempt(reference, call, floats) or exact

    levels = [_level(dtype, call) for dtype in dtypes]
    terms = _terms(reference, call, movable, exact) if min(levels) <= EPS else [1.0] * len(exact)
    found = spreads(exact, dtypes, list(zip(levels, terms, strict=True)), nudged)
    single = {i: narrowed(call.arguments[i], "float32") for i in call.floats()}
    plain = _attempt(reference, call, single)
    return [
        spread.measured(
            plain[place] if plain and levels[place] >= EPS else None,
            _unseen(dtypes[place], terms[place]),
        )
        for place, spread in enumerate(found)
    ]


def _unseen(dtype: str, terms: float) -> float:
    """A floor on an output's relative error, for the roundings inside the function.

    Nudging the arguments cannot show them: in a sum of positive terms the nudges average out, while
    the rounding errors of the running sum grow.
    """
    spacing = level(dtype) or EPS
    return REACH * max(spacing, sum_error(spacing, terms))


def _attempt(reference: Callable[..., Any], call: Call, floats: dict[int, Array]) -> list[Array]:
    """Evaluate on nudged values, or return [] if the reference raises, as outside its domain."""
    try:
        return evaluate(reference, call, floats)
    except MemoryError:
        raise
    except Exception:
        return []


def _level(dtype: str, call: Call) -> float:
    """An output's machine epsilon. For an integer or a float8, the coarsest float argument's."""
    given = (level(dtype_of(call.arguments[place])) or EPS for place in call.floats())
    return level(dtype) or max(given, default=EPS)


def _terms(
    reference: Callable[..., Any], call: Call, places: Sequence[int], exact: Sequence[Array]
) -> list[float]:
    """Estimate how many input values an element of each output depends on, as a power of four.

    If a share s of the inputs is nudged, an element that depends on n of them moves with the
    probability 1 - exp(-n * s). So s is divided by 8 until at most 75% of the output moves, and
    that equation is solved for n.
    """
    total = sum(size_of(call.arguments[place]) for place in places)

    def moved(share: float) -> list[int]:
        floats = {i: _probed(call.arguments[i], share, i) for i in places}
        results = _attempt(reference, call, floats) or exact
        return [
            count_apart(a, b, 2.0**-46, 0) if a.shape == b.shape else 0
            for a, b in zip(results, exact, strict=True)
        ]

    movable, share = moved(1), 1.0
    terms = {place: 1.0 for place, count in enumerate(movable) if not count}
    while len(terms) < len(exact) and share * total >= 1:
        share /= _THINNING
        for place, count in enumerate(moved(share)):
            if place not in terms and count <= 0.75 * movable[place]:
                # Add half an element, so that a tiny output with a count of 0 does not give n = 0.
                part = (count + 0.5) / (movable[place] + 0.25)
                terms[place] = -math.log1p(-part) / share
    counts = (max(1, min(terms.get(place, total), total)) for place in range(len(exact)))
    return [4.0 ** round(math.log(count, 4)) for count in counts]


def _probed(stored: Array, share: float, place: int) -> Array:
    """The argument in float64, with about `share` of its elements nudged."""
    wide, below = widened(flat(stored)), NormalDist().inv_cdf(share) if share < 1 else math.inf
    period = wide[:PERIOD]  # seeded values repeat after PERIOD elements
    chosen = normals(period, len(period), "probe", share, place) <= below
    factors = 1 + chosen * Nudge(-1, 1).errors(period, _PROBE, place)
    for start in range(0, len(wide), PERIOD):
        wide[start : start + PERIOD] *= factors[: len(wide) - start]
    return wide.reshape(stored.shape)
