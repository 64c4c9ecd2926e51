"""The rule `selection`: time a sweep's settings in rounds of their own, to choose the fastest."""

from kernelstudy.engine.steps import next_round
from kernelstudy.model.records import Record
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder
from kernelstudy.store.run import selections_of
from kernelstudy.store.selection import Selection, selection_steps


def run(job: Job, shard_number: str, last_round: str) -> None:
    """Run the missing selection rounds of one group of cases (a shard), up to `last_round`."""
    shard, recorder = int(shard_number), Recorder(job, "selection")
    for round in range(int(last_round) + 1):
        records = _records(job, shard, 1 + round)
        selections = selections_of(job.study, records).values()
        cases = [next_round(selection.screening, selection.going_on()) for selection in selections]
        label = f"Selection {round + 1}/{job.study.protocol.selection_rounds}"
        recorder.timed(shard, round, cases, label, records[0].arrays)


def finished(job: Job, shard: int) -> dict[str, Selection]:
    return selections_of(job.study, _records(job, shard, None))


def _records(job: Job, shard: int, count: int | None) -> list[Record]:
    steps = selection_steps(job.study)[:count]
    return [job.run.record(phase, shard, round) for phase, round in steps]
