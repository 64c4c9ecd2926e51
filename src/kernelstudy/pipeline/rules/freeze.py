"""The rule `freeze`: create the run's folder, with its copy of the sources."""

import shutil

from kernelstudy.base.files import new_folder
from kernelstudy.pipeline.job import Job
from kernelstudy.store.folder import PROVENANCE


def run(job: Job) -> None:
    if not (job.run.path / PROVENANCE).exists():
        with new_folder(job.run.path) as draft:
            shutil.copytree(job.staged, draft, dirs_exist_ok=True)
