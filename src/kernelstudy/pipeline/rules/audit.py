"""The rule `audit`: check the finished run once, and store the result for the later rules."""

from kernelstudy.audit.auditing import audit_run
from kernelstudy.audit.result import Audit, Audited
from kernelstudy.base.files import read_json, write_json
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import machine_held
from kernelstudy.pipeline.terminal.progress import say
from kernelstudy.store.folder import AUDIT
from kernelstudy.store.run import read_run, summarize


def run(job: Job) -> None:
    with machine_held("cpu", alone=False):
        say("Auditing")
        audit = audit_run(job.run.path).audit
    write_json(job.work / AUDIT, audit)
    if not (job.run.path / AUDIT).exists():  # a finished run's files are never rewritten
        write_json(job.run.path / AUDIT, audit)


def audited(job: Job) -> Audited:
    """Read the run, and the result that the rule `audit` stored, without auditing it again."""
    passed = read_run(job.run)
    return Audited(passed, summarize(passed), read_json(job.work / AUDIT, Audit))
