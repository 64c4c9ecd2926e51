"""Whether a check can tell a right kernel from one that computes nothing."""

from collections.abc import Sequence

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.method.judging import Expected
from kernelstudy.model.dtypes import Array, widened
from kernelstudy.operators.oracle import Oracle

_CHUNK_ELEMENTS = 1 << 16
_WIDE = 0.25  # of a result's size; an ordinary bound in bfloat16 is about a fifth of that
UNABLE = "The check is unable to tell a right kernel from a wrong one"


def doubts(oracle: Oracle) -> list[str]:
    """Why a pass on the oracle's inputs may say little. A shipped bound is known to tell."""
    problem = oracle.problem
    found = list(problem.foreign.notes if problem.foreign else ())
    if problem.accepts:
        return _doubts_of_accept(oracle)
    if problem.tolerance:
        rtol, atol = problem.tolerance
        found.append(f"TOLERANCE replaces the measured bound, with rtol {rtol:g} and atol {atol:g}")
    first = oracle.expect(oracle.rows(next(oracle.chunks()))) if problem.file else []
    if problem.oracle_device != "cpu":
        found.append(_confirmation(oracle, first))
    for expected in first:
        name = expected.operand.name
        if answer := trivial_answer(*expected.limits()):
            found.append(
                f"{UNABLE}: {answer} would pass as {name} on the timed inputs. Give the operator "
                "other inputs"
            )
        elif (width := _width(expected)) > _WIDE:
            found.append(
                f"{UNABLE}: the error bound of {name} is typically {width:.0%} of that result's "
                "size. Other sizes or a wider dtype may give a tighter bound"
            )
        elif np.isnan(expected.exact).any():
            remedy = ". If that is not meant, change them: an operator's file has domain(...)"
            found.append(
                f"The exact {name} holds NaN on the timed inputs{'' if problem.foreign else remedy}"
            )
    return found


def _width(expected: Expected) -> float:
    """The median bound over the root mean square, among the elements that are judged."""
    judged = np.isfinite(expected.exact) & np.isfinite(expected.bound)
    size = np.linalg.norm(expected.exact[judged])
    return float(np.median(expected.bound[judged]) * np.sqrt(judged.sum()) / size) if size else 0


def _confirmation(oracle: Oracle, first: Sequence[Expected]) -> str:
    rows = oracle.problem.rows
    part = f"the first of its {rows:,} rows" if rows > 1 else "all of it"
    if not oracle.is_confirmed(first):
        raise InputError(
            f"{oracle.problem.operator}: in float64, its reference gives other results on the GPU "
            "than on the CPU, so neither can be trusted. Use a smaller size."
        )
    return f"The float64 oracle of this large case ran on the GPU, and the CPU confirmed {part}"


def _doubts_of_accept(oracle: Oracle) -> list[str]:
    found = ["The operator's accept(...) judges the results, and the audit cannot repeat that"]
    rows = oracle.rows(range(oracle.problem.rows))
    expected = oracle.expect(rows)
    if oracle.judge(rows, expected, [np.zeros_like(one.exact) for one in expected]).ok:
        found.append(f"{UNABLE}: accept(...) passes zeros")
    return found


def trivial_answer(low: Array, high: Array) -> str:
    """What would pass between a result's flat limits: zeros, a constant, or else nothing."""
    floor, ceiling, nans = -np.inf, np.inf, 0
    for start in range(0, len(low), _CHUNK_ELEMENTS):
        lows, highs = (widened(end[start : start + _CHUNK_ELEMENTS]) for end in (low, high))
        if asked := int(np.isnan(lows).sum()):
            nans += asked
            continue
        floor, ceiling = max(floor, lows.max()), min(ceiling, highs.min())
        if floor > ceiling:
            return ""
    if not len(low) or 0 < nans < len(low):
        return ""
    if not nans and floor <= 0 <= ceiling:
        return "zeros"
    return "a constant" if len(low) > 1 else ""  # one number is told from others by new inputs
