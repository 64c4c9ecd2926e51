"""The rule `audit`."""

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.files import write_json
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import say
from kernelstudy.pipeline.supervising import machine_held
from kernelstudy.store.folder import AUDIT


def run(job: Job) -> None:
    with machine_held(alone=False):
        say("Auditing")
        write_json(job.run.path / AUDIT, audit_run(job.run.path).audit)
