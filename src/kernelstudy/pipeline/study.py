"""The rule `study`: show a finished run's results."""

from pathlib import Path

from kernelstudy.audit import integrity
from kernelstudy.base.errors import EvidenceError
from kernelstudy.method.summary import Summary
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import say
from kernelstudy.store.run import read_run, summarize


def run(job: Job) -> None:
    require_no_failure(show_results(job)[0])


def show_results(job: Job) -> tuple[set[str], Summary]:
    """Returns the variants that failed, and the statistics."""
    from kernelstudy.report.terminal import print_results

    try:
        integrity.check_files(job.run, integrity.check_provenance(job.run))
    except EvidenceError as error:
        raise EvidenceError(f"{job.run.path}: {error}. Restore it, or add --again.") from None
    run = read_run(job.run)
    say("")
    print_results(run, summary := summarize(run))
    print(f"Run:    {shown(job.run.path)}\nReport: {shown(job.report / 'index.html')}")
    return {name for history in run.histories() for name in history.faults()}, summary


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def require_no_failure(failed: set[str]) -> None:
    if failed:
        raise EvidenceError(f"failed: {', '.join(sorted(failed))}.")
