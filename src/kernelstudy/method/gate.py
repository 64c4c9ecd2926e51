"""The gate `--fail-on slower`: test each comparison for a slowdown, with Holm's correction."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

from kernelstudy.method.summary import CaseSummary, Comparison, Summary, Unpaired
from kernelstudy.model.study import Study

LEVEL = Fraction(1, 20)
_CONTRARY_ROUNDS = 2  # plan enough rounds to find a regression even if 2 of them contradict it


@dataclass(frozen=True)
class Finding:
    case: str
    comparison: Comparison
    p_value: float  # adjusted for the number of comparisons
    regression: bool


@dataclass(frozen=True)
class Gap:
    """A comparison that the gate had to judge, and that has no ratio."""

    case: str
    comparison: Comparison


def gated(study: Study) -> list[tuple[str, tuple[str, str]]]:
    """Each (case, comparison) to test.

    Comparisons with the `copy` baseline, which only moves the bytes, are left out, as no kernel can
    beat it.
    """
    return [
        (case.id, pair)
        for case in study.cases
        for pair in study.compare
        if not any(study.variant(name).is_copy(case) for name in pair)
    ]


def sign_test(rounds: int, contrary: int) -> Fraction:
    """The sign test's p-value, if `contrary` of the rounds go the other way.

    It is two-sided, as the interval is, so the gate fails nothing that the report would pass.
    """
    ways = sum(math.comb(rounds, count) for count in range(contrary + 1))
    return min(Fraction(2 * ways, 2**rounds), Fraction(1))


def least_rounds(comparisons: int, contrary: int = 0) -> int:
    return next(n for n in itertools.count(1) if comparisons * sign_test(n, contrary) <= LEVEL)


def planned_rounds(comparisons: int) -> int:
    return least_rounds(comparisons, _CONTRARY_ROUNDS)


def can_fail(comparison: Comparison, comparisons: int) -> bool:
    """Whether the comparison has enough rounds to fail the gate, if all of them were slower."""
    least = sign_test(comparison.rounds, 0)
    if comparison.unpaired:
        a, b = map(len, comparison.unpaired.batches_us)
        least = Fraction(2, math.comb(a + b, a))
    return comparison.ci_low is not None and comparisons * least <= LEVEL


def _rank_test(unpaired: Unpaired) -> Fraction:
    """The p-value of the Mann-Whitney U test, two-sided as the sign test is."""
    from scipy.stats import mannwhitneyu

    return Fraction(float(mannwhitneyu(*unpaired.batches_us, method="exact").pvalue))


def _p_value(study: Study, comparison: Comparison) -> Fraction:
    """The p-value of a slowdown. A case that stopped early gets 1, and so raises no false alarm."""
    if comparison.unpaired:
        return _rank_test(comparison.unpaired) if (comparison.ratio or 0) > 1 else Fraction(1)
    ratios = comparison.round_ratios
    if study.stopping == "gate" and len(ratios) < study.protocol.rounds:
        return Fraction(1)
    return sign_test(len(ratios), sum(ratio <= 1 for ratio in ratios))


def judge(study: Study, summary: Summary) -> list[Finding]:
    """Every gated comparison that has a ratio, with the strongest evidence of a slowdown first."""
    wanted = set(gated(study))
    tested = [
        (_p_value(study, row), case.case, row)
        for case in summary.cases
        for row in case.comparisons
        if row.rounds and (case.case, (row.numerator, row.denominator)) in wanted
    ]
    findings, adjusted = [], Fraction(0)
    for rank, (p_value, case, row) in enumerate(sorted(tested, key=lambda test: test[0])):
        adjusted = max(adjusted, min(Fraction(1), (len(tested) - rank) * p_value))
        # The verdict `slower` also requires a ratio beyond the margin, and beyond the noise that
        # was measured by timing one variant twice.
        regression = adjusted <= LEVEL and row.verdict == "slower"
        findings.append(Finding(case, row, float(adjusted), regression))
    return findings


def gaps(study: Study, summary: Summary, imported: bool = False) -> list[Gap]:
    """The gated comparisons without a ratio.

    Each fails the gate, since it could hide a slowdown.
    """
    wanted = set(gated(study))
    return [
        Gap(case.case, row)
        for case in summary.cases
        for row in case.comparisons
        if (case.case, (row.numerator, row.denominator)) in wanted
        if row.verdict == "unchecked"
        or (row.verdict == "skipped" and _lacks_new_side(study, case, row, imported))
    ]


def _lacks_new_side(study: Study, case: CaseSummary, row: Comparison, imported: bool) -> bool:
    """Whether the new variant has no time in this case.

    The new variant is the pair's first that is not a baseline. If only the old one lacks a time,
    the case was just added, and is not a gap.
    """
    if imported:  # a case that both sides lack was timed only for the file's other variants
        return row.denominator in case.times_us
    own = [name for name in (row.numerator, row.denominator) if not study.variant(name).is_baseline]
    return bool(own) and own[0] not in case.times_us
