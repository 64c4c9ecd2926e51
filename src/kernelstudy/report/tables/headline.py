"""Geometric means of time ratios over cases: the figures that a report starts with.

A variant is compared with each case's fastest baseline, with the `copy` baseline (which only moves
the operator's bytes), or as the study's `compare` asks.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernelstudy.model.records import Machine
from kernelstudy.model.study import Case
from kernelstudy.report.document import Table, names, numbers, prose, table
from kernelstudy.report.results import CaseComparison, Results, case_fields, grouped
from kernelstudy.report.wording import counted, significant, verdict_counts

FASTEST, COPY, BEST = "the fastest baseline", "the copy", "best (picked afterwards)"


@dataclass(frozen=True)
class Standing:
    """The comparisons of one variant, the subject, with one other, over some cases."""

    subject: str
    against: str
    rows: Sequence[CaseComparison]

    @property
    def ratios(self) -> list[float]:
        return [row.comparison.ratio for row in self.rows if row.comparison.ratio is not None]

    @property
    def mean(self) -> float | None:
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    @property
    def verdicts(self) -> str:
        return verdict_counts(row.comparison.verdict for row in self.rows)

    @property
    def tried(self) -> bool:
        return any(row.comparison.verdict != "skipped" for row in self.rows)

    @property
    def boundary(self) -> str:
        return self.rows[0].case.boundary

    def split(self, field: str) -> dict[str, "Standing"]:
        groups = grouped(self.rows, lambda row: case_fields(row.case)[field])
        return {value: replace(self, rows=rows) for value, rows in groups.items()}


def against_baselines(results: Results, against: str) -> list[Standing]:
    """Compare each studied variant with each case's fastest baseline, or with the copy.

    If several such variants have times, an extra entry, BEST, takes the fastest of them in each
    case.
    """
    rivals: Callable[[Case], list[str]] = results.peers if against == FASTEST else results.copies
    rows: dict[str, list[CaseComparison]] = {subject: [] for subject in [*results.subjects, BEST]}
    timed = {name for _, s in results.cases for name in results.subjects if name in s.times_us}
    for case, summary in results.cases:
        if rival := _fastest(rivals(case), summary.times_us):
            for subject in results.subjects:
                rows[subject].append(results.paired[case.id, subject, rival])
            best = _fastest(results.subjects, summary.times_us)
            if best and len(timed) > 1:
                rows[BEST].append(results.paired[case.id, best, rival])
    return [Standing(subject, against, found) for subject, found in rows.items() if found]


def as_asked(results: Results) -> list[Standing]:
    groups = grouped(results.rows, lambda r: (r.comparison.numerator, r.comparison.denominator))
    return [Standing(*pair, rows) for pair, rows in groups.items()]


def leading(results: Results) -> list[Standing]:
    """The comparisons that a report starts with: against the fastest baseline, if any ran."""
    copies = results.copies(results.plan.cases[0])
    asked = as_asked(results)
    own = [standing for standing in asked if standing.against not in copies and standing.tried]
    return against_baselines(results, FASTEST) or own or against_baselines(results, COPY) or asked


@dataclass(frozen=True)
class Headline:
    """One variant's comparisons at one boundary (`native` or `e2e`), and its ratio to the copy."""

    standing: Standing
    to_copy: float | None


def headlines(results: Results, field: str = "boundary") -> Iterator[tuple[str, Headline]]:
    """Split the `leading` comparisons by boundary, and by a `field` of the cases, such as dtype.

    Yields (the field's value, headline). A headline's `to_copy` covers only that headline's cases.
    """
    to_copy = {
        (standing.subject, row.case.id): row
        for standing in against_baselines(results, COPY)
        for row in standing.rows
    }
    for whole in leading(results):
        for standing in whole.split("boundary").values():
            for value, part in standing.split(field).items():
                keys = ((part.subject, row.case.id) for row in part.rows)
                copy = replace(part, rows=[to_copy[key] for key in keys if key in to_copy])
                yield value, Headline(part, None if part.against == COPY else copy.mean)


def machine_text(machine: Machine) -> str:
    return machine.gpu or machine.cpu or "an unrecorded machine"


def scope(results: Results) -> str:
    """What the run covers, such as "12 cases of rmsnorm in float32, with 1 thread, on ..."."""

    def listed(field: str) -> str:
        values = dict.fromkeys(case_fields(case)[field] for case in results.plan.cases)
        return ", ".join(filter(None, values))

    text = counted(len(results.plan.cases), "case")
    machine = machine_text(results.run.provenance.identity.machine)
    if results.imported:
        return f"{text} on {machine}."
    if not results.live:
        text += f" of {listed('operator')}"
    if listed("pass") != "forward":
        text += f" (pass: {listed('pass')})"
    text += f" in {listed('dtype')}"
    if results.plan.device == "cpu":
        text += f", with {listed('threads')} {'thread' if listed('threads') == '1' else 'threads'},"
    has_library = any(s.times_us.keys() & set(results.peers(case)) for case, s in results.cases)
    return f"{text} on {machine}.{'' if has_library or results.live else ' No library was timed.'}"


def asked_table(results: Results) -> list[Table]:
    rows = [
        [f"{s.subject}/{s.against}", s.boundary, significant(s.mean), *_extremes(s), s.verdicts]
        for whole in as_asked(results)
        for s in whole.split("boundary").values()
        if s.tried
    ]
    columns = [
        *names("comparison", "boundary"),
        *numbers("geometric mean", "lowest case", "highest case"),
        *prose("verdicts"),
    ]
    return table("Means of each comparison", columns, rows)


def means_table(results: Results, field: str) -> list[Table]:
    found = [] if results.imported else list(headlines(results, field))
    against = {headline.standing.against for _, headline in found}
    shared = against.pop() if against <= {FASTEST, COPY} and len(against) == 1 else ""
    rows = [
        [
            *(h.standing.boundary, value if field != "boundary" else "", h.standing.subject),
            "" if shared else h.standing.against,
            *(significant(h.standing.mean), _extremes(h.standing)[1], significant(h.to_copy)),
            h.standing.verdicts,
        ]
        for value, h in found
    ]
    columns = [
        *names("boundary", field, "variant", "against"),
        *numbers(f"to {shared}" if shared else "ratio", "highest case", "to the copy"),
        *prose("verdicts"),
    ]
    picked = any(headline.standing.subject == BEST for _, headline in found)
    note = "The best variant of each case was picked after seeing these times, which flatters it."
    return table(f"Geometric means by {field}", columns, rows, note if picked else "")


def _extremes(standing: Standing) -> list[str]:
    return [significant(pick(standing.ratios, default=None)) for pick in (min, max)]


def _fastest(variants: Sequence[str], times_us: dict[str, float]) -> str:
    return min(
        (name for name in variants if name in times_us), key=times_us.__getitem__, default=""
    )
