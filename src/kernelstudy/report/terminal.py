"""Results as a terminal shows them."""

from collections.abc import Sequence

from kernelstudy.evidence.records import CaseRecord
from kernelstudy.evidence.run import Run
from kernelstudy.stats.summary import Summary


def print_results(run: Run, summary: Summary) -> None:
    for case in summary.cases:
        for row in case.comparisons:
            ratio = "" if row.ratio is None else f"{row.ratio:.3f}"
            print(case.case, f"{row.numerator}/{row.denominator}", ratio, row.verdict, row.note)


def print_checks(cases: Sequence[CaseRecord]) -> None:
    for case in cases:
        for outcome in case.outcomes:
            if outcome.fault or outcome.skipped:
                result = (
                    f"failed: {outcome.fault}" if outcome.fault else f"skipped: {outcome.skipped}"
                )
            else:
                result = f"ok, worst error {max(outcome.errors.values()):.2f} of the bound"
            print(case.case, outcome.variant, result, *outcome.findings)
