"""The rule `check_shard`: check each variant's output in one group of cases, without timing."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder
from kernelstudy.pipeline.rules.build import built_cases


def run(job: Job, shard_number: str) -> None:
    shard = int(shard_number)
    Recorder(job, "check").untimed(built_cases(job, shard), "Checking", job.checked(shard))
