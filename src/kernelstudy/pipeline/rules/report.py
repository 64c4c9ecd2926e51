"""The rule `report`: render the run that the rule `audit` has passed."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import machine_held
from kernelstudy.pipeline.rules.audit import audited
from kernelstudy.pipeline.terminal.progress import say


def run(job: Job) -> None:
    from kernelstudy.report.render import write_report

    with machine_held("cpu", alone=False):
        say("Writing the report")
        write_report(audited(job), job.report)
