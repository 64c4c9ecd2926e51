"""The rule `freeze`: put the run's folder in place."""

import shutil

from kernelstudy.pipeline.job import Job
from kernelstudy.store.folder import PROVENANCE


def run(job: Job) -> None:
    """Copy the staged sources beside the run's folder, and rename them to it atomically."""
    if not (job.run.path / PROVENANCE).exists():
        arriving = job.run.path.with_name(f".{job.work.name}")
        shutil.rmtree(arriving, ignore_errors=True)
        shutil.copytree(job.staged, arriving)
        arriving.rename(job.run.path)
