"""The rule `study`: show a finished run's results."""

from dataclasses import replace
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.method.summary import Summary
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.notices import notices
from kernelstudy.pipeline.progress import say
from kernelstudy.pipeline.tracebacks import logs_with_tracebacks
from kernelstudy.store.run import read_run, summarize


def run(job: Job, stored_rounds: str) -> None:
    failed, _ = show_results(replace(job, stored_rounds=int(stored_rounds)))
    require_no_failure(failed)


def show_results(job: Job) -> tuple[set[str], Summary]:
    """Of a run that this command has audited, or found undamaged. Returns who failed, too."""
    from kernelstudy.report.terminal import print_results

    run = read_run(job.run)
    say("")
    print_results(run, summary := summarize(run))
    for notice in notices(job):
        print(notice)
    faults = (fault for history in run.histories() for fault in history.faults().values())
    for log in logs_with_tracebacks(job, faults):
        print(f"Traceback: {shown(log)}")
    print(f"Run:    {shown(job.run.path)}\nReport: {shown(job.report / 'index.html')}")
    return {name for history in run.histories() for name in history.faults()}, summary


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def require_no_failure(failed: set[str]) -> None:
    if failed:
        raise EvidenceError(f"failed: {', '.join(sorted(failed))}.")
