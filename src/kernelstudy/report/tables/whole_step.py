"""Predict the time of a model's whole step from each case's ratio and share of that step."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelstudy.method.summary import Comparison, Summary
from kernelstudy.model.study import Case, Study
from kernelstudy.report.document import Block, Claim, names, numbers, table
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.wording import percent, ratio_text


@dataclass(frozen=True)
class Prediction:
    """The model's step time with one variant's kernels, divided by its step time in eager torch."""

    variant: str
    share: float  # the share of the step's time in the cases where the variant has a ratio
    ratio: float
    ci_low: float | None
    ci_high: float | None


def _against_torch(plan: Study, summary: Summary) -> dict[str, list[tuple[Case, Comparison]]]:
    """Each variant's ratios to eager torch, since each case's share was measured in eager torch."""
    rows = (
        (case, row)
        for case, found in zip(plan.cases, summary.cases, strict=True)
        for row in found.comparisons
        if case.share and row.ratio is not None
        for denominator in [plan.variant(row.denominator)]
        if denominator.is_baseline and denominator.source.get(case.op) == "torch"
    )
    return grouped(rows, lambda item: item[1].numerator)


def predictions(plan: Study, summary: Summary) -> list[Prediction]:
    """Each variant's predicted ratio for the whole step.

    The interval puts all cases at their low ends, or all at their high ends. So it holds even if
    the cases' errors are correlated.
    """
    found = []
    for variant, rows in _against_torch(plan, summary).items():
        shares = [case.share for case, _ in rows]
        ratio = _weighed(shares, [row.ratio for _, row in rows])
        low = _weighed(shares, [row.ci_low for _, row in rows])
        high = _weighed(shares, [row.ci_high for _, row in rows])
        assert ratio is not None
        found.append(Prediction(variant, sum(shares), ratio, low, high))
    return found


def _weighed(shares: Sequence[float], ratios: Sequence[float | None]) -> float | None:
    """Amdahl's law: 1 + sum(share * (ratio - 1)). None if any ratio is missing."""
    if None in ratios:
        return None
    return 1 + sum(share * ((r or 0) - 1) for share, r in zip(shares, ratios, strict=True))


def step_claims(results: Results) -> list[Claim]:
    return [
        Claim(
            f"Whole step: with '{found.variant}', it should take {found.ratio:.3f} times as long"
            + (f" ({found.ci_low:.3f} to {found.ci_high:.3f})." if found.ci_high else "."),
            f"This is predicted from cases that make up {percent(found.share)} of the step.",
        )
        for found in predictions(results.plan, results.summary)
    ]


def step_section(results: Results) -> list[Block]:
    rows = [
        [
            *(results.label(case), variant, percent(case.share), ratio_text(row)),
            f"{case.share * ((row.ratio or 0) - 1):+.1%}",
        ]
        for variant, own in _against_torch(results.plan, results.summary).items()
        for case, row in own
    ]
    columns = [*names("case", "variant"), *numbers("share", "ratio to torch", "change of the step")]
    note = (
        "The intervals cover the ratios, and take the shares as exact. A kernel may run at another "
        "speed inside the model, so measure the two models with bench."
    )
    return [*table("What each case is worth", columns, rows, note)]
