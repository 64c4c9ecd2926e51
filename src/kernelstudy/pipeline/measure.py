"""The rule `measure`: the rounds whose times are reported."""

from kernelstudy.engine.running import going_on
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.records import Record
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import Progress
from kernelstudy.pipeline.recording import run_timed
from kernelstudy.store.folder import record_name

_START_UP_S = 3  # of a round, until one has been seen


def run(job: Job, shard_number: str, round_number: str) -> None:
    shard, round = int(shard_number), int(round_number)
    first = job.run.record("pilot", shard)
    earlier = [first, *(job.run.record("reported", shard, number) for number in range(round))]
    cases, previous = (
        going_on([record.cases for record in earlier], stopping_of(job.study)),
        earlier[-1],
    )
    rounds, shards = job.study.protocol.rounds, len(job.study.shards)
    left = sum(
        not (job.run.path / record_name("reported", s, r)).exists()
        for s in range(shards)
        for r in range(rounds)
    )
    label = f"Round {round + 1}/{rounds}" + f" of shard {shard + 1}/{shards}" * (shards > 1)
    round_s = previous.seconds if round else _START_UP_S + _sampling_s(job, first)
    progress = Progress(label, len(cases), left * round_s)
    run_timed(job, "reported", shard, round, cases, progress, first.arrays)


def _sampling_s(job: Job, pilot: Record) -> float:
    visits = (
        case.blocks * (o.calls * job.study.protocol.samples + 1) * o.times_us[-1]
        for case in pilot.cases
        for o in case.outcomes
        if o.live
    )
    return sum(visits) / 1e6
