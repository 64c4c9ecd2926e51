"""The answer: geometric means against the fastest baseline of each case, and against the copy."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.model.records import Machine
from kernelstudy.model.study import Case, family_of
from kernelstudy.report.document import Block, Bullets, Table, names, numbers, prose, table
from kernelstudy.report.results import CaseComparison, Results, case_fields, grouped
from kernelstudy.report.wording import counted, interval_text, significant, verdict_counts

FASTEST, COPY, BEST = "the fastest baseline", "the copy", "best (picked afterwards)"
ONE_PROCESS = (
    "These times come from one process, which the variants shared, and the checks used only the "
    "values that were given. A study keeps variants apart, and tries hard inputs."
)
NOT_CHECKED = "Outputs were not checked, so a wrong variant would be timed too."
_TIMES = {"native": "Kernel time", "e2e": "Whole call"}
SMALL_TABLE_ROWS = 10  # a longer table must not come before the losses


@dataclass(frozen=True)
class Standing:
    """One subject against one baseline or variant, over some cases."""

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
    """Each subject's standing and, if several have times, that of each case's fastest."""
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
    """The standings that lead the report: against the fastest baseline, if any baseline ran."""
    copies = results.copies(results.plan.cases[0])
    asked = as_asked(results)
    own = [standing for standing in asked if standing.against not in copies and standing.tried]
    return against_baselines(results, FASTEST) or own or against_baselines(results, COPY) or asked


@dataclass(frozen=True)
class Headline:
    """A standing at one boundary, with its mean ratio to the copy. Boundaries are never mixed."""

    standing: Standing
    to_copy: float | None


def headlines(results: Results, field: str = "boundary") -> Iterator[tuple[str, Headline]]:
    """The headlines for each value of a case field. A mean to the copy covers the same cases."""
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


def sentences(results: Results) -> list[str]:
    found = [headline for _, headline in headlines(results)]
    lines = [_sentence(headline, results.plan.protocol.margin) for headline in found]
    if any(headline.standing.against == FASTEST for headline in found):
        covered = {row.case.id for headline in found for row in headline.standing.rows}
        bare = [case for case in results.plan.cases if case.id not in covered]
        for boundary, cases in grouped(bare, lambda case: case.boundary).items():
            lines.append(f"No baseline ran in {counted(len(cases), 'case')} at {boundary}.")
    elif not results.imported:
        lines.append("No library was timed, so this does not say how a variant compares with one.")
    return lines


def _sentence(headline: Headline, margin: float) -> str:
    standing, mean = headline.standing, headline.standing.mean
    who, against = _named(standing.subject), _named(standing.against)
    if standing.boundary:
        who = f"{_TIMES[standing.boundary]} ({standing.boundary}): {who}"
    if not standing.against:
        return f"{who} was timed alone: {standing.verdicts}."
    if mean is None:
        return f"{who} has no ratio to {against}: {standing.verdicts}."
    verdicts = standing.verdicts
    if len(standing.rows) == 1 and (interval := interval_text(standing.rows[0].comparison)):
        verdicts += f"; 95% interval {interval}"
    word, factor = ("faster", 1 / mean) if mean < 1 else ("slower", mean)
    claim = f"takes {significant(mean)} times as long as {against} ({verdicts})"
    # The word is a claim, so some case must have earned it.
    if factor > 1 + margin and any(row.comparison.verdict == word for row in standing.rows):
        average = "on average " if len(standing.rows) > 1 else ""
        claim = (
            f"is {average}{significant(factor)} times {word} than {against} "
            f"(time ratio {significant(mean)}; {verdicts})"
        )
    copy = f" It takes {significant(headline.to_copy)} times as long as the copy."
    return f"{who} {claim}.{copy if headline.to_copy else ''}"


def _named(side: str) -> str:
    """A side's name in a sentence. A variant's is quoted, since it may be a word such as `on`."""
    phrases = {
        FASTEST: FASTEST,
        COPY: COPY,
        BEST: "the best variant of each case, picked afterwards,",
    }
    return phrases.get(side, f"'{side}'")


def warnings(results: Results) -> list[str]:
    """What a reader must know before trusting any figure."""
    rounds = max(row.comparison.rounds for row in results.rows)
    failed = {name for history in results.histories for name in history.faults()}
    settings = {name for name in failed if family_of(name) != name}
    failed -= settings
    unchecked = results.summary.unchecked
    notes = {
        "A first look, on a shortened protocol: run the study in full before quoting it.": (
            results.plan.quick
        ),
        "These samples were timed elsewhere and imported. Outputs were not checked, and the "
        "interval assumes independent rounds.": results.imported,
        f"{results.plan.timed_by} timed the variants apart, so the samples are unpaired and drift "
        "is not controlled: a change in the machine's speed reads as a difference between them.": (
            bool(results.plan.timed_by)
        ),
        NOT_CHECKED: not results.plan.checked,
        ONE_PROCESS: results.live,
        f"With {counted(rounds, 'round')} there is no interval and no verdict: those take "
        f"{MIN_ROUNDS}.": 0 < rounds < MIN_ROUNDS,
        f"Failed, and so without a ratio in some cases: {', '.join(sorted(failed))}.": bool(failed),
        f"Not checked, and so without a ratio: {counted(len(unchecked), 'case')}.": bool(unchecked),
        f"Failed, and so could not win a sweep: {', '.join(sorted(settings))}.": bool(settings),
    }
    return [note for note, applies in notes.items() if applies]


def machine_text(machine: Machine) -> str:
    return machine.gpu or machine.cpu or "an unrecorded machine"


def scope(results: Results) -> str:
    described = [case_fields(case) for case in results.plan.cases]
    parts = [
        f"{field} {', '.join(dict.fromkeys(fields[field] for fields in described))}"
        for field in ("operator", "dtype", "pass", "boundary", "threads")
        if any(fields[field] not in ("", "forward") for fields in described)
    ]
    machine = machine_text(results.run.provenance.identity.machine)
    return "; ".join([f"{counted(len(described), 'case')} on {machine}", *parts]) + "."


def answer(results: Results) -> list[Block]:
    notes = warnings(results)
    return [
        Bullets(notes + sentences(results)),
        "Each figure is a geometric mean of the cases' ratios of time: below 1 is faster. "
        f"Scope: {scope(results)}",
        *(made for made in asked_table(results) if len(made.rows) <= SMALL_TABLE_ROWS),
    ]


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
