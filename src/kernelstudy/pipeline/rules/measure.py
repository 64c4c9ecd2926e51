"""The rule `measure`: time the reported rounds of one *shard*, which is a group of cases."""

from kernelstudy.engine.steps import going_on
from kernelstudy.method.looks import looks_of
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.records import Record
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder


def run(job: Job, shard_number: str, last_round: str) -> None:
    """Time the missing rounds up to `last_round`. Stop early if no case needs another round."""
    shard, recorder = int(shard_number), Recorder(job, "reported")
    records = [job.run.record("pilot", shard)]
    for round in range(int(last_round) + 1):
        cases = going_on(job.study, [record.cases for record in records], stopping_of(job.study))
        if not cases:
            return
        label, left_s = _progress(job, shard, records, len(cases))
        recorder.timed(shard, round, cases, label, records[0].arrays, left_s)
        records.append(job.run.record("reported", shard, round))


def _progress(job: Job, shard: int, records: list[Record], cases: int) -> tuple[str, float | None]:
    """The next round's label, and an estimate of the seconds that the run still needs.

    `records` has the record of the checks (the pilot), then the rounds so far. The estimate is None
    until a round has been timed, since the pilot's loading can take far longer than a round.
    """
    study, shards = job.study, len(job.study.shards)
    rounds = min((n for n in looks_of(study) if n >= len(records)), default=study.protocol.rounds)
    label = f"Round {len(records)}/{rounds}"
    if shards > 1:
        label += f" of shard {shard + 1}/{shards}"
    if len(records) == 1:
        return label, None
    round_s = records[-1].seconds * cases / len(records[-1].cases)
    return label, max(1, rounds * shards - len(job.reported_rounds())) * round_s
