"""What `judge` says of each candidate. docs/judge.md describes these classes as JSON."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kernelstudy.judge.candidates import BASELINES, REFERENCE
from kernelstudy.method.ratios import Verdict
from kernelstudy.method.summary import CaseSummary
from kernelstudy.model.records import BUILD, TIMED, UNEARNED, Breakdown, Fault, Kernel, Outcome
from kernelstudy.report.cautions import why_unchecked
from kernelstudy.report.document import Table, names, prose, table
from kernelstudy.report.reference_errors import is_excused
from kernelstudy.report.results import CaseComparison, Results
from kernelstudy.report.wording import interval_text, ratio_text, significant
from kernelstudy.store.run import History

Standing: TypeAlias = Literal[
    "right", "wrong", "invalid", "failed", "not built", "skipped", "incomplete", "cannot tell"
]
_UNDECIDED = ("skipped", "incomplete", "cannot tell")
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
    reproduction: str  # lines of torch that reproduce the failure
    got: str  # the values are text, since JSON has no NaN
    expected: str
    bound: str
    output: str  # the compiler's whole output


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over a baseline's."""

    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    verdict: Verdict
    note: str
    time_us: float | None  # the baseline's time for one call
    why: str = ""
    kernels: list[Kernel] = field(default_factory=list)  # the baseline's GPU kernels
    breakdown: Breakdown | None = None  # where the baseline's time goes


@dataclass(frozen=True)
class Timed:
    case: str
    time_us: float | None
    against: dict[str, Ratio]
    kernels: list[Kernel] = field(default_factory=list)
    breakdown: Breakdown | None = None


@dataclass(frozen=True)
class Candidate:
    name: str
    file: str
    verdict: Standing
    built: bool | None  # None if it was not tried, or is unknown
    right: bool | None
    failures: list[Failure]
    cautions: list[str]
    cases: list[Timed]
    # The share of the candidate's time that is spent in kernels that it defines itself. None if it
    # failed before that was measured, or if the share is unknown.
    own_share: float | None = None
    kernels: list[Kernel] = field(default_factory=list)  # on CUDA: the kernels of its slowest case


@dataclass(frozen=True)
class Judgement:
    problem: str
    device: str
    candidates: list[Candidate]
    cautions: list[str]  # the cautions that apply to every candidate
    run: str | None = None
    report: str | None = None


def timed(files: Mapping[str, str], results: Results) -> list[Candidate]:
    """The verdict on each candidate of a finished run. `files` maps their names to their files."""
    histories, summaries = results.histories, results.summary.cases
    return [candidate(name, file, histories, summaries) for name, file in files.items()]


def candidate(
    name: str, file: str, histories: Sequence[History], summaries: Sequence[CaseSummary]
) -> Candidate:
    """The verdict on one candidate. `summaries` is empty if it was checked, but not timed."""
    own = [outcome for history in histories if (outcome := history.pilot.outcome(name))]
    met = [(history, fault) for history in histories if (fault := history.faults().get(name))]
    blamed = [f for history, f in met if not is_excused(name, f, REFERENCE, history.records)]
    notes = [_EXCUSED] if len(blamed) < len(met) else []
    if any(outcome.live for outcome in own):
        notes += why_unchecked({history.case.id: history.pilot for history in histories})
    notes += [f"skipped: {outcome.skipped}" for outcome in own if outcome.skipped]
    notes += [_text(finding) for outcome in own for finding in outcome.findings]
    verdict = _verdict(own, blamed)
    if verdict == "right" and (met or any(history.pilot.cannot_tell for history in histories)):
        verdict = "cannot tell"
    profiled = [outcome for outcome in own if outcome.times_us]
    return Candidate(
        name,
        file,
        verdict,
        built=None if verdict == "skipped" else verdict != "not built",
        right=None if verdict in _UNDECIDED else verdict == "right",
        failures=[_failure(history.case.id, fault) for history, fault in met],
        cautions=list(dict.fromkeys(notes)),
        cases=[_timed(name, *case) for case in zip(summaries, histories, strict=False)],
        own_share=_own_share(profiled),
        kernels=max(profiled, key=lambda o: o.times_us[-1]).kernels if profiled else [],
    )


def unrecorded(name: str, file: str, cases: Sequence[str], fault: Fault, check: bool) -> Candidate:
    """The verdict on a candidate that could not be read, or that crashed the judge's process."""
    against = dict.fromkeys(BASELINES, Ratio(None, None, None, "failed", fault.message, None))
    times = [] if check else [Timed(case, None, against) for case in cases]
    failures = [_failure(cases[0], fault)]
    if fault.cause == BUILD:
        return Candidate(name, file, "not built", False, False, failures, [], times)
    return Candidate(name, file, "failed", None, False, failures, [], times)


def _verdict(own: Sequence[Outcome], blamed: Sequence[Fault]) -> Standing:
    """Decide the verdict from the candidate's outcome in each case (`own`), and its faults.

    `blamed` omits any wrong values where the problem's own reference is about as wrong.
    """
    causes = {fault.cause for fault in blamed}
    if causes.intersection(UNEARNED) and causes.isdisjoint(_WRONG):
        return "invalid"
    if any(outcome.is_not_built for outcome in own):
        return "not built"
    if causes:
        return "failed" if causes.isdisjoint(_WRONG) else "wrong"
    skipped = [bool(outcome.skipped) for outcome in own]
    if any(skipped):
        return "skipped" if all(skipped) else "incomplete"
    return "right"


def _failure(case: str, fault: Fault) -> Failure:
    return Failure(
        case,
        fault.cause,
        _text(fault),
        fault.input_class,
        fault.tensor,
        fault.index,
        fault.reproduction,
        got=fault.got,
        expected=fault.exact,
        bound=fault.bound,
        output=fault.output,
    )


def _text(fault: Fault) -> str:
    plain = fault.input_class == TIMED and not fault.got
    return fault.message if plain else str(fault)


def _own_share(outcomes: Sequence[Outcome]) -> float | None:
    """The share of time in the candidate's own kernels, as a time-weighted mean over cases."""
    known = [(o.own_share, o.times_us[-1]) for o in outcomes if o.own_share is not None]
    return round(statistics.fmean(*zip(*known, strict=True)), 3) if known else None


def _timed(name: str, summary: CaseSummary, history: History) -> Timed:
    def call_of(variant: str) -> tuple[list[Kernel], Breakdown | None]:
        outcome = history.pilot.outcome(variant) or Outcome(variant)
        return outcome.kernels, outcome.breakdown

    times_us, against = summary.times_us, dict[str, Ratio]()
    for row in (row for row in summary.comparisons if row.numerator == name):
        figures = row.ratio, row.ci_low, row.ci_high, row.verdict, row.note
        rival = row.denominator
        against[rival] = Ratio(*figures, times_us.get(rival), row.why, *call_of(rival))
    return Timed(summary.case, times_us.get(name), against, *call_of(name))


def verdict_table(candidates: Sequence[Candidate], results: Results | None) -> Table:
    peers = list(dict.fromkeys(b for _, b in results.plan.compare)) if results else []
    rows = [
        [
            candidate.name,
            candidate.verdict
            + (", with a caution" if candidate.right and candidate.cautions else ""),
            *(_standing(results, candidate, peer) for peer in peers if results),
        ]
        for candidate in candidates
    ]
    columns = [*names("candidate", "verdict"), *prose(*(f"time over {peer}'s" for peer in peers))]
    return table("", columns, rows)[0]


def _standing(results: Results, one: Candidate, peer: str) -> str:
    pair = f"{one.name}/{peer}"
    rows = [row for row in results.rows if row.pair == pair and row.comparison.ratio]
    if rows and (cases := len(results.cases)) > 1:
        ends = dict.fromkeys(significant(pick(map(_ratio, rows))) for pick in (min, max))
        return f"{' to '.join(ends)} in {len(rows)} of {cases} cases"
    found = (row.comparison for row in rows)
    return "".join(f"{ratio_text(c)} [{interval_text(c)}] {c.verdict}" for c in found) or "-"


def _ratio(row: CaseComparison) -> float:
    return row.comparison.ratio or 0
