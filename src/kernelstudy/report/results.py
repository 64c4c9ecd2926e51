"""A run's statistics, arranged by variant, baseline and case for the report."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from kernelstudy.method.summary import CaseSummary, Comparison, Summary
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Case, Study, shape_text
from kernelstudy.store.run import History, Run, summarize

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class CaseComparison:
    """One comparison in one case."""

    case: Case
    summary: CaseSummary
    comparison: Comparison

    @property
    def pair(self) -> str:
        return "/".join(filter(None, [self.comparison.numerator, self.comparison.denominator]))


@dataclass(frozen=True)
class Results:
    run: Run
    summary: Summary

    @property
    def plan(self) -> Study:
        return self.run.plan

    @property
    def imported(self) -> bool:
        return self.run.provenance.origin == "imported"

    @property
    def live(self) -> bool:
        """Whether the run comes from `bench`."""
        return self.run.provenance.origin == "live"

    @cached_property
    def cases(self) -> list[tuple[Case, CaseSummary]]:
        return list(zip(self.plan.cases, self.summary.cases, strict=True))

    @cached_property
    def rows(self) -> list[CaseComparison]:
        """Each case's result for each comparison that the study asks for."""
        return [
            CaseComparison(case, s, comparison)
            for case, s in self.cases
            for comparison in s.comparisons
        ]

    @cached_property
    def histories(self) -> list[History]:
        return list(self.run.histories())

    @cached_property
    def pilots(self) -> dict[str, CaseRecord]:
        """The record of each case's checks, which precede its timing, by the case's label."""
        return {self.label(history.case): history.pilot for history in self.histories}

    @cached_property
    def subjects(self) -> list[str]:
        """The variants under study: those of the user's variants that are A in a comparison A/B.

        If there are none, all of the user's variants count. If the study has only baselines, every
        A counts.
        """
        numerators = list(dict.fromkeys(numerator for numerator, _ in self.plan.compare))
        own = [variant.name for variant in self.plan.variants if not variant.is_baseline]
        return [name for name in numerators if name in own] or own or numerators

    def peers(self, case: Case) -> list[str]:
        return [name for name, is_copy in self._baselines(case) if not is_copy]

    def copies(self, case: Case) -> list[str]:
        return [name for name, is_copy in self._baselines(case) if is_copy]

    def tflop_per_s(self, case: Case, summary: CaseSummary) -> dict[str, float]:
        """Each variant's TFLOP/s. A copy computes nothing, so it is left out."""
        return {
            name: case.problem.flops / time_us / 1e6
            for name, time_us in summary.times_us.items()
            if name not in self.copies(case)
        }

    def _baselines(self, case: Case) -> list[tuple[str, bool]]:
        return [
            (variant.name, variant.is_copy(case))
            for variant in self.plan.variants
            if variant.is_baseline and variant.name not in self.subjects
        ]

    @cached_property
    def paired(self) -> dict[tuple[str, str, str], CaseComparison]:
        """Comparisons by (case, A, B), including each variant under study against each baseline.

        All variants are timed in the same blocks, so a baseline that `compare` omits has a ratio
        too.
        """
        rows = list(self.rows)
        baselines = [name for name, _ in self._baselines(self.plan.cases[0])]
        pairs = ((subject, baseline) for subject in self.subjects for baseline in baselines)
        unasked = tuple(pair for pair in pairs if pair not in self.plan.compare)
        if unasked and self.run.records:
            run = self.run.with_plan(replace(self.plan, compare=unasked))
            rows += Results(run, summarize(run)).rows
        return {(r.case.id, r.comparison.numerator, r.comparison.denominator): r for r in rows}

    @cached_property
    def varying(self) -> list[str]:
        """The fields in which cases differ."""
        described = [case_fields(case) for case in self.plan.cases]
        return [key for key in described[0] if len({fields[key] for fields in described}) > 1]

    def label(self, case: Case) -> str:
        """A short name for a case: its shape, and the other fields in which the cases differ."""
        if not case.op or case.problem.name:
            return case.id
        fields = case_fields(case) | {"threads": f"t{case.threads}"}
        words = [text for key, text in fields.items() if key in self.varying or key == "shape"]
        return " ".join([*words, "(control)"] if case.control else words)


def case_fields(case: Case) -> dict[str, str]:
    return {
        "operator": case.op,
        "shape": shape_text(case.shape) + case.problem.repeat_text,
        "dtype": case.dtype,
        "pass": case.problem.pass_ if case.op else "",
        "boundary": case.boundary,
        "threads": str(case.threads or ""),
    }


def gb_per_s(case: Case, time_us: float | None) -> float | None:
    return case.problem.moved_bytes / time_us / 1e3 if case.op and time_us else None


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items by their keys, in the order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
