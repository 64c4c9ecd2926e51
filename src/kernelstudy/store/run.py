"""A run's raw records, grouped by case, and the summary and samples.csv derived from them.

A *shard* is a group of cases that are measured together. It has a *pilot* record, which checks
every variant, and then a record for each timed round. If the study has a sweep, its records come
first: a *screening*, which checks every setting, and the *selection* rounds, which pick a winner.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernelstudy.base.files import FORMAT
from kernelstudy.method.ratios import timings_of
from kernelstudy.method.summary import CaseSummary, Observed, Summary, summarize_case
from kernelstudy.model.provenance import Provenance
from kernelstudy.model.records import REPEATS, UNEARNED, CaseRecord, Fault, Phase, Record
from kernelstudy.model.study import TWIN, Case, Study
from kernelstudy.store.folder import RunFolder, record_name
from kernelstudy.store.selection import Selection, selection_steps

SAMPLES_HEADER = "case,variant,round,block,position,sample,calls,time_us"


@dataclass(frozen=True)
class History:
    """Everything recorded of one case."""

    case: Case
    pilot: CaseRecord
    rounds: list[CaseRecord]
    selection: Selection | None = None

    @property
    def records(self) -> list[CaseRecord]:
        return [self.pilot, *self.rounds]

    def faults(self) -> dict[str, Fault]:
        """The first fault of each variant that failed, and of each failed setting of a sweep."""
        outcomes = (o for record in reversed(self.records) for o in record.outcomes)
        faults = {o.variant: o.fault for o in outcomes if o.fault and o.variant != TWIN}
        return faults | (self.selection.wrong_settings() if self.selection else {})


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    provenance: Provenance
    records: list[list[Record]]  # by shard: the pilot, then each round; none if imported
    # By shard: the screening, then each selection round.
    selections: list[list[Record]] = field(default_factory=list)

    @property
    def plan(self) -> Study:
        return self.provenance.identity.plan

    def with_plan(self, plan: Study) -> "Run":
        identity = replace(self.provenance.identity, plan=plan)
        return replace(self, provenance=replace(self.provenance, identity=identity))

    def histories(self) -> Iterator[History]:
        if not self.records:
            return
        for shard, (cases, records) in enumerate(zip(self.plan.shards, self.records, strict=True)):
            selected = selections_of(self.plan, self.selections[shard]) if self.selections else {}
            by_case = [{record.case: record for record in step.cases} for step in records[1:]]
            for case, pilot in zip(cases, records[0].cases, strict=True):
                rounds = [found[case.id] for found in by_case if case.id in found]
                yield History(case, pilot, rounds, selected.get(case.id))


def selections_of(study: Study, records: list[Record]) -> dict[str, Selection]:
    """The state of each case's sweeps, given one shard's screening and selection rounds so far."""
    by_case = zip(*(record.cases for record in records), strict=True)
    return {first.case: Selection(study, first, rounds) for first, *rounds in by_case}


def timed_steps(study: Study) -> list[tuple[Phase, int]]:
    """The phase and round of each record that a shard may get, in order."""
    rounds = range(study.protocol.rounds)
    return [*selection_steps(study), ("pilot", 0), *(("reported", round) for round in rounds)]


def _rounds(folder: RunFolder, plan: Study, shard: int) -> range:
    """The numbers of the rounds to read: all planned, or with early stopping, those on disk."""
    planned = range(plan.protocol.rounds)
    if plan.stopping == "fixed":
        return planned
    there = (r for r in planned if (folder.path / record_name("reported", shard, r)).exists())
    return range(1 + max(there, default=0))


def read_run(folder: RunFolder) -> Run:
    provenance = folder.provenance()
    plan = provenance.identity.plan
    records = [
        [
            folder.record("pilot", shard),
            *(folder.record("reported", shard, round) for round in _rounds(folder, plan, shard)),
        ]
        for shard in range(len(plan.shards))
    ]
    selections = [
        [folder.record(phase, shard, round) for phase, round in selection_steps(plan)]
        for shard in range(len(plan.shards) if plan.swept else 0)
    ]
    return Run(folder, provenance, records, selections)


def summarize(run: Run) -> Summary:
    return Summary(FORMAT, run.provenance.run, summarize_cases(run.plan, list(run.histories())))


def summarize_cases(plan: Study, histories: Sequence[History]) -> tuple[CaseSummary, ...]:
    cheated = {name: str(fault) for name, fault in unearned(plan, histories).items()}
    summaries = []
    for history in histories:
        observed = _observed(history, plan.protocol.samples)
        observed = replace(observed, failed={**cheated, **observed.failed})
        summaries.append(summarize_case(plan, history.case.id, observed))
    return tuple(summaries)


def unearned(plan: Study, histories: Sequence[History]) -> dict[str, Fault]:
    """The variants that cheated in some case, and so fail in every case, each with its fault.

    To cheat is to be faster on repeated inputs, tamper with the clock, or finish after returning.
    """
    faults = (item for history in histories for item in history.faults().items())
    found = {name: fault for name, fault in faults if fault.cause in UNEARNED}
    return found if plan.rules.verdict >= 4 else {}


def _observed(history: History, samples: int) -> Observed:
    pilot, selection = history.pilot.outcomes, history.selection
    return Observed(
        rounds=[timings_of(record, samples) for record in history.rounds],
        twins_of=[record.twin_of for record in history.rounds],
        failed={name: str(fault) for name, fault in history.faults().items()},
        skipped={o.variant: o.skipped for o in pilot if o.skipped},
        remarks={o.variant: "; ".join(map(str, o.findings)) for o in pilot if o.findings},
        stalls_us={o.variant: o.stall_us for o in pilot},
        peak_bytes={o.variant: o.peak_bytes for o in pilot if o.peak_bytes is not None},
        errors={o.variant: o.rms_error for o in pilot if o.rms_error is not None},
        breakdowns={o.variant: o.breakdown for o in pilot},
        kernels={o.variant: o.kernels for o in pilot},
        on_repeats=[o.variant for o in pilot if any(f.cause == REPEATS for f in o.findings)],
        selection=selection.timings if selection else (),
        sweeps=tuple(map(selection.sweep, selection.study.swept)) if selection else (),
        cannot_tell=history.pilot.cannot_tell,
    )


def sample_lines(run: Run) -> Iterator[str]:
    """Yield the lines of samples.csv, with each case's samples in the order they were taken."""
    samples = run.plan.protocol.samples
    yield SAMPLES_HEADER
    for history in run.histories():
        for round, record in enumerate(history.rounds):
            for block, order in enumerate(record.orders):
                for position, index in enumerate(order):
                    outcome = record.outcomes[index]
                    place = f"{record.case},{outcome.variant},{round},{block},{position}"
                    for sample in range(samples):
                        time_us = outcome.times_us[block * samples + sample]
                        yield f"{place},{sample},{outcome.calls},{time_us!r}"


def samples_csv(run: Run) -> bytes:
    return "".join(f"{line}\n" for line in sample_lines(run)).encode()
