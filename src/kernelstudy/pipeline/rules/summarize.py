"""The rule `summarize`: compute the statistics, and seal the run by hashing all its files."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.opened_files import keep_opened
from kernelstudy.pipeline.recording import machine_held
from kernelstudy.store.seal import seal


def run(job: Job) -> None:
    if not job.sealed:
        with machine_held("cpu", alone=False):
            keep_opened(job)
            seal(job.run)
