"""The rule `freeze`: create the run's folder, with its copy of the sources."""

import shutil

from kernelstudy.pipeline.job import Job
from kernelstudy.store.folder import PROVENANCE


def run(job: Job) -> None:
    """Copy the prepared folder next to the run's, and rename it, so that it appears whole."""
    if not (job.run.path / PROVENANCE).exists():
        arriving = job.run.path.with_name(f".{job.work.name}")
        shutil.rmtree(arriving, ignore_errors=True)
        shutil.copytree(job.staged, arriving)
        arriving.rename(job.run.path)
