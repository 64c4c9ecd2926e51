"""The rule `study`: show a finished run's results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import write_bytes
from kernelstudy.method.summary import Summary
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.pipeline.terminal.progress import say
from kernelstudy.pipeline.terminal.tracebacks import logs_with_tracebacks
from kernelstudy.report.wording import some_of
from kernelstudy.store.run import Run, read_run, summarize


def run(job: Job, stored_rounds: str) -> None:
    failed, summary = show_results(replace(job, stored_rounds=int(stored_rounds)))
    require_no_failure(failed)
    require_checked(summary.unchecked)


def show_results(
    job: Job, show: Callable[[Run, Summary], None] | None = None
) -> tuple[set[str], Summary]:
    """Print the results of an audited run. Return the failed variants, and the summary."""
    from kernelstudy.report.command_output import print_results
    from kernelstudy.report.formats.traces import TRACES, trace_lines
    from kernelstudy.report.results import Results

    run = read_run(job.run)
    say("")
    (show or print_results)(run, summary := summarize(run))
    for notice in notices(job):
        print(notice)
    faults = (fault for history in run.histories() for fault in history.faults().values())
    for log in logs_with_tracebacks(job, faults):
        print(f"Traceback: {shown(log)}")
    if traces := list(trace_lines(Results(run, summary))):
        write_bytes(job.report / TRACES, "".join(traces).encode())
        print(f"Traces: {shown(job.report / TRACES)}")
    print(f"Run:    {shown(job.run.path)}\nReport: {shown(job.report / 'index.html')}")
    return {name for history in run.histories() for name in history.faults()}, summary


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def require_no_failure(failed: set[str]) -> None:
    if failed:
        raise EvidenceError(f"failed: {', '.join(sorted(failed))}.")


def require_checked(unchecked: Sequence[str]) -> None:
    """Raise if `unchecked` names any case. In those cases, even a wrong kernel would pass."""
    if unchecked:
        raise EvidenceError(
            f"not checked: {some_of(unchecked, 0)}. A wrong kernel would pass there too, so "
            "change the inputs or the operator, as the note above says."
        )
