"""Format numbers with no more digits than were measured, and phrases such as "3 cases"."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from kernelstudy.method.looks import looks_of
from kernelstudy.method.ratios import Verdict
from kernelstudy.method.summary import Comparison
from kernelstudy.model.study import Study

_NAMED_CASES = 3


def significant(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:.{max(0, digits - 1 - _exponent(rounded))}f}"


def error_text(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}" if error else "0"


def percent(share: float) -> str:
    return f"{significant(100 * share, 2)}%"


def ratio_text(comparison: Comparison) -> str:
    return "" if comparison.ratio is None else f"{comparison.ratio:.{_decimals(comparison)}f}"


def interval_text(comparison: Comparison) -> str:
    return _span(comparison.ci_low, comparison.ci_high, _decimals(comparison))


def range_text(comparison: Comparison) -> str:
    return _span(comparison.round_min, comparison.round_max, _decimals(comparison))


def extent_text(values: Iterable[float]) -> str:
    """The values' range, as in "2 to 5". It is "2" if all are equal, and "" if there are none."""
    ordered = sorted(set(values))
    return " to ".join(f"{value:g}" for value in dict.fromkeys(ordered[:1] + ordered[-1:]))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def rounds_text(study: Study) -> str:
    """The rounds that are planned for each case, such as "6 to 30 rounds"."""
    most = counted(study.protocol.rounds, "round")
    least = min(looks_of(study), default=study.protocol.rounds)
    return most if least == study.protocol.rounds else f"{least} to {most}"


def verdict_counts(verdicts: Iterable[str]) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[name]} {name}" for name in get_args(Verdict) if counts[name])


def some_of(labels: Sequence[str], total: int) -> str:
    """List the first 3 `labels`. If there are `total` labels, say "all N cases" or "both cases".

    Pass a `total` of 0 to always list them.
    """
    if len(labels) == total > 1:
        return "both cases" if total == 2 else f"all {total} cases"
    more = len(labels) - _NAMED_CASES
    named = "; ".join(labels[:_NAMED_CASES])
    return f"{named}; and {more} more" if more > 0 else named


def in_cases(labels: Sequence[str], total: int) -> str:
    """A suffix such as " [a; b]" that names the cases, or "" if `labels` has all `total` cases."""
    return "" if len(labels) == total else f" [{some_of(labels, total)}]"


def quoted(variants: Iterable[str]) -> str:
    *others, last = (f"'{name}'" for name in variants)
    return f"{', '.join(others)} and {last}" if others else last


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def _decimals(comparison: Comparison) -> int:
    """How many decimals to show: down to the ratio's first uncertain digit, usually 2 or 3."""
    low = comparison.ci_low or comparison.round_min or 0
    high = comparison.ci_high or comparison.round_max or 0
    first = -_exponent(comparison.ratio or 1)
    wanted = -_exponent((high - low) / 2) if high > low else first + 2
    most = first + (3 if comparison.ci_low and 1 <= (comparison.ratio or 0) < 1.1 else 2)
    # Show enough digits that a ratio with the verdict `slower` never reads as 1.0.
    least = first + (2 if comparison.verdict == "slower" and (comparison.ratio or 0) < 1.05 else 1)
    return max(0, least, min(wanted, most))


def _span(low: float | None, high: float | None, decimals: int) -> str:
    """Write "low to high", rounded outwards so that it never looks narrower than it is."""
    if low is None or high is None:
        return ""
    scale = 10**decimals
    ends = math.floor(round(low * scale, 6)), math.ceil(round(high * scale, 6))
    return " to ".join(f"{end / scale:.{decimals}f}" for end in ends)
