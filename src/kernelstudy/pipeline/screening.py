"""The rule `screening`: a pilot of every setting of a sweep."""

from kernelstudy.pipeline.build import built_cases
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import Progress
from kernelstudy.pipeline.recording import run_timed


def run(job: Job, shard_number: str) -> None:
    shard = int(shard_number)
    cases = built_cases(job, shard)
    run_timed(job, "screening", shard, 0, cases, Progress("Checking settings", len(cases)), {})
