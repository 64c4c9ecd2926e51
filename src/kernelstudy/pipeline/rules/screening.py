"""The rule `screening`: check each setting of a sweep, and estimate its time for `selection`."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder
from kernelstudy.pipeline.rules.build import built_cases


def run(job: Job, shard_number: str) -> None:
    shard = int(shard_number)
    Recorder(job, "screening").timed(shard, 0, built_cases(job, shard), "Checking settings")
