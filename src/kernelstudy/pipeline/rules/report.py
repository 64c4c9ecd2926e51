"""The rule `report`: write the report of a run that has passed its audit."""

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import machine_held
from kernelstudy.pipeline.rules.audit import audited
from kernelstudy.pipeline.terminal.progress import say


def run(job: Job) -> None:
    from kernelstudy.report.render import write_report

    with machine_held("cpu", alone=False):
        say("Writing the report")
        write_report(audited(job), job.report)
