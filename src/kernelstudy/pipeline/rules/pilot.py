"""The rule `pilot`: check every variant, and choose how many calls to time in each sample."""

from kernelstudy.model.records import CaseRecord
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder
from kernelstudy.pipeline.rules.build import built_cases
from kernelstudy.pipeline.rules.selection import finished


def run(job: Job, shard_number: str) -> None:
    shard = int(shard_number)
    if job.study.swept:
        cases = [
            CaseRecord(case, list(map(selection.frozen, job.study.variants)))
            for case, selection in finished(job, shard).items()
        ]
    else:
        cases = built_cases(job, shard)
    Recorder(job, "pilot").timed(shard, 0, cases, "Checks and pilot")
