"""What `judge` says of each candidate. docs/judge.md describes these classes as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernelstudy.judge.candidates import REFERENCE
from kernelstudy.method.ratios import Verdict
from kernelstudy.model.records import TIMED, UNEARNED, CaseRecord, Fault
from kernelstudy.report.document import Table, names, prose, table
from kernelstudy.report.reference_errors import is_excused
from kernelstudy.report.results import CaseComparison, Results
from kernelstudy.report.wording import interval_text, ratio_text, significant

_WRONG = ("wrong", "differs", "guard", "input")
_EXCUSED = "The problem's own reference misses the bound about as far, so the check is in doubt"


@dataclass(frozen=True)
class Failure:
    case: str
    cause: str
    message: str
    input_class: str
    tensor: str
    index: tuple[int, ...] | None
    reproduction: str  # lines of torch


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over a baseline's."""

    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    verdict: Verdict
    note: str


@dataclass(frozen=True)
class Timed:
    case: str
    time_us: float | None
    against: dict[str, Ratio]


@dataclass(frozen=True)
class Candidate:
    name: str
    file: str
    verdict: Literal[
        "right", "wrong", "invalid", "failed", "not built", "skipped", "incomplete", "cannot tell"
    ]
    built: bool | None  # None where that was not tried, or cannot be told
    right: bool | None
    failures: list[Failure]
    cautions: list[str]
    cases: list[Timed]


@dataclass(frozen=True)
class Judgement:
    problem: str
    device: str
    candidates: list[Candidate]
    cautions: list[str]  # about them all
    run: str | None = None
    report: str | None = None


def checked(files: Mapping[str, str], pilots: Sequence[CaseRecord]) -> list[Candidate]:
    """`files` has each candidate's, by its name."""
    faults = [{o.variant: o.fault for o in pilot.outcomes if o.fault} for pilot in pilots]
    cases = [[pilot] for pilot in pilots]
    return [_candidate(name, file, cases, faults) for name, file in files.items()]


def timed(files: Mapping[str, str], results: Results) -> list[Candidate]:
    cases = [history.records for history in results.histories]
    faults = [history.faults() for history in results.histories]
    found = (_candidate(name, file, cases, faults) for name, file in files.items())
    return [replace(one, cases=list(_times(one.name, results))) for one in found]


def _candidate(
    name: str,
    file: str,
    cases: Sequence[Sequence[CaseRecord]],
    faults: Sequence[Mapping[str, Fault]],
) -> Candidate:
    """Each of `cases` is a pilot, and then its rounds."""
    own = [(pilot, outcome) for pilot, *_ in cases if (outcome := pilot.outcome(name))]
    met = [(c, found[name]) for c, found in zip(cases, faults, strict=True) if name in found]
    failures = [
        Failure(case[0].case, f.cause, _text(f), f.input_class, f.tensor, f.index, f.reproduction)
        for case, f in met
    ]
    blamed = [fault for case, fault in met if not is_excused(name, fault, REFERENCE, case)]
    notes = [_EXCUSED] if len(blamed) < len(met) else []
    notes += [f"skipped: {o.skipped}" for _, o in own if o.skipped]
    notes += [_text(finding) for _, outcome in own for finding in outcome.findings]
    found = Candidate(name, file, "right", True, True, failures, list(dict.fromkeys(notes)), [])
    ran = [pilot for pilot, outcome in own if not outcome.skipped]
    causes = {fault.cause for fault in blamed}
    if causes & {*UNEARNED} and not causes & {*_WRONG}:
        return replace(found, verdict="invalid", right=False)
    if any(outcome.fault and not outcome.build for _, outcome in own):
        return replace(found, verdict="not built", built=False, right=False)
    if blamed:
        return replace(found, verdict="wrong" if causes & {*_WRONG} else "failed", right=False)
    if not ran:
        return replace(found, verdict="skipped", built=None, right=None)
    if len(ran) < len(cases):
        return replace(found, verdict="incomplete", right=None)
    if failures or any(pilot.cannot_tell for pilot in ran):
        return replace(found, verdict="cannot tell", right=None)
    return found


def _text(fault: Fault) -> str:
    plain = fault.input_class == TIMED and not fault.got
    return fault.message if plain else str(fault)


def _times(name: str, results: Results) -> Iterator[Timed]:
    for case, summary in results.cases:
        ratios = {
            row.denominator: Ratio(row.ratio, row.ci_low, row.ci_high, row.verdict, row.note)
            for row in summary.comparisons
            if row.numerator == name
        }
        yield Timed(case.id, summary.times_us.get(name), ratios)


def verdict_table(candidates: Sequence[Candidate], results: Results | None) -> Table:
    peers = list(dict.fromkeys(b for _, b in results.plan.compare)) if results else []
    rows = [
        [
            candidate.name,
            candidate.verdict
            + (", with a caution" if candidate.right and candidate.cautions else ""),
            *(_standing(results, candidate.name, peer) for peer in peers if results),
        ]
        for candidate in candidates
    ]
    columns = [*names("candidate", "verdict"), *prose(*(f"time over {peer}'s" for peer in peers))]
    return table("", columns, rows)[0]


def _standing(results: Results, name: str, peer: str) -> str:
    rows = [row for row in results.rows if row.pair == f"{name}/{peer}" and row.comparison.ratio]
    if rows and (cases := len(results.cases)) > 1:
        ends = dict.fromkeys(significant(pick(map(_ratio, rows))) for pick in (min, max))
        return f"{' to '.join(ends)} in {len(rows)} of {cases} cases"
    found = (row.comparison for row in rows)
    return "".join(f"{ratio_text(c)} [{interval_text(c)}] {c.verdict}" for c in found) or "-"


def _ratio(row: CaseComparison) -> float:
    return row.comparison.ratio or 0
