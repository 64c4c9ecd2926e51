"""A run's raw records, gathered by case, and what follows from them."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelstudy.evidence.folder import RunFolder
from kernelstudy.evidence.provenance import Provenance
from kernelstudy.evidence.records import FORMAT, CaseRecord, Fault, Record
from kernelstudy.stats.ratios import timing_of
from kernelstudy.stats.summary import Observed, Summary, summarize_case
from kernelstudy.study.model import TWIN, Case, Study

SAMPLES_HEADER = "case,variant,round,block,position,sample,calls,time_us"


@dataclass(frozen=True)
class History:
    """Everything recorded of one case."""

    case: Case
    pilot: CaseRecord
    rounds: list[CaseRecord]

    def faults(self) -> dict[str, Fault]:
        """Each failed variant's first."""
        outcomes = (o for record in reversed([self.pilot, *self.rounds]) for o in record.outcomes)
        return {o.variant: o.fault for o in outcomes if o.fault and o.variant != TWIN}


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    provenance: Provenance
    records: list[list[Record]]  # by shard: the pilot, then each round; none if imported

    @property
    def plan(self) -> Study:
        return self.provenance.identity.plan

    def histories(self) -> Iterator[History]:
        if not self.records:
            return
        for cases, records in zip(self.plan.shards, self.records, strict=True):
            for case, pilot, *rounds in zip(cases, *(r.cases for r in records), strict=True):
                yield History(case, pilot, rounds)


def read_run(folder: RunFolder) -> Run:
    provenance = folder.provenance()
    plan = provenance.identity.plan
    records = [
        [
            folder.record("pilot", shard),
            *(folder.record("reported", shard, round) for round in range(plan.protocol.rounds)),
        ]
        for shard in range(len(plan.shards))
    ]
    return Run(folder, provenance, records)


def summarize(run: Run) -> Summary:
    samples = run.plan.protocol.samples
    cases = (summarize_case(run.plan, h.case.id, _observed(h, samples)) for h in run.histories())
    return Summary(FORMAT, run.provenance.run, tuple(cases))


def _observed(history: History, samples: int) -> Observed:
    pilot = history.pilot.outcomes
    return Observed(
        rounds=[
            {o.variant: timing_of(o.times_us, samples) for o in record.outcomes if o.times_us}
            for record in history.rounds
        ],
        twins_of=[record.twin_of for record in history.rounds],
        failed={name: str(fault) for name, fault in history.faults().items()},
        skipped={o.variant: o.skipped for o in pilot if o.skipped},
        remarks={o.variant: "; ".join(map(str, o.findings)) for o in pilot if o.findings},
    )


def sample_lines(run: Run) -> Iterator[str]:
    """samples.csv, in the order in which each case's samples were taken."""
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
