"""The rule `screening`: check each setting of a sweep, and estimate its time for `selection`."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder
from kernelstudy.pipeline.rules.build import built_cases
from kernelstudy.pipeline.terminal.progress import Progress


def run(job: Job, shard_number: str) -> None:
    shard = int(shard_number)
    cases = built_cases(job, shard)
    Recorder(job, "screening").timed(shard, 0, cases, Progress("Checking settings", len(cases)))
