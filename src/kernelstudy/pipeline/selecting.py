"""The stages that choose each sweep's winners: the screening, and the selection's own rounds."""

from kernelstudy.evidence.records import Record
from kernelstudy.evidence.run import selections_of
from kernelstudy.evidence.selection import Selection, selection_steps
from kernelstudy.pipeline.building import built_cases
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import Progress
from kernelstudy.pipeline.supervising import next_round, run_timed


def screening(job: Job, shard: int) -> None:
    """A pilot of every setting."""
    cases = built_cases(job, shard)
    run_timed(job, "screening", shard, 0, cases, Progress("Checking settings", len(cases)), {})


def round_(job: Job, shard: int, round: int) -> None:
    records = _records(job, shard, 1 + round)
    selections = selections_of(job.study, records).values()
    cases = [next_round(selection.screening, selection.going_on()) for selection in selections]
    label = f"Selection {round + 1}/{job.study.protocol.selection_rounds}"
    progress = Progress(label, len(cases))
    run_timed(job, "selection", shard, round, cases, progress, records[0].arrays)


def finished(job: Job, shard: int) -> dict[str, Selection]:
    return selections_of(job.study, _records(job, shard, None))


def _records(job: Job, shard: int, count: int | None) -> list[Record]:
    steps = selection_steps(job.study)[:count]
    return [job.run.record(phase, shard, round) for phase, round in steps]
