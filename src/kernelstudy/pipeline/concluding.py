"""The stages that run no variant: freeze, summarize, audit, report, and showing the result."""

import shutil
from pathlib import Path

from kernelstudy.audit import integrity
from kernelstudy.audit.auditing import audit_run
from kernelstudy.devices import DEVICES
from kernelstudy.errors import EvidenceError
from kernelstudy.evidence import run as evidence
from kernelstudy.evidence.files import read_json, write_json
from kernelstudy.evidence.folder import AUDIT, PROVENANCE
from kernelstudy.evidence.records import BUILD
from kernelstudy.evidence.seal import seal
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import say
from kernelstudy.pipeline.supervising import Untimed, machine_held
from kernelstudy.stats.summary import Summary


def freeze(job: Job) -> None:
    """The snapshot that named the run becomes its folder, in one step."""
    if not (job.run.path / PROVENANCE).exists():
        arriving = job.run.path.with_name(f".{job.work.name}")
        shutil.rmtree(arriving, ignore_errors=True)
        shutil.copytree(job.staged, arriving)
        arriving.rename(job.run.path)


def summarize(job: Job) -> None:
    if not job.sealed:
        with machine_held(alone=False):
            seal(job.run)


def audit(job: Job) -> None:
    with machine_held(alone=False):
        say("Auditing")
        write_json(job.run.path / AUDIT, audit_run(job.run.path).audit)


def report(job: Job) -> None:
    from kernelstudy.report.render import write_report

    with machine_held(alone=False):
        say("Writing the report")
        write_report(audit_run(job.run.path), job.report)


def show(job: Job) -> None:
    require_no_failure(show_results(job)[0])


def show_results(job: Job) -> tuple[set[str], Summary]:
    """Returns the variants that failed, and the statistics."""
    from kernelstudy.report.terminal import print_results

    try:
        integrity.check_files(job.run, integrity.check_provenance(job.run))
    except EvidenceError as error:
        raise EvidenceError(f"{job.run.path}: {error}. Restore it, or add --again.") from None
    run = evidence.read_run(job.run)
    say("")
    print_results(run, summary := evidence.summarize(run))
    print(f"Run:    {shown(job.run.path)}\nReport: {shown(job.report / 'index.html')}")
    return {name for history in run.histories() for name in history.faults()}, summary


def show_check(job: Job) -> None:
    from kernelstudy.report.terminal import print_checks

    shards = range(len(job.study.shards))
    cases = [case for shard in shards for case in read_json(job.checked(shard), Untimed).cases]
    say("")
    print_checks(cases, job.study.described)
    if job.setup.stand_in and (stand_in := DEVICES[job.study.device].stand_in):
        where = f"in {stand_in.name}, on a few rows"
        print(f"No {job.study.device} device is here: what could run ran {where}.")
    faults = ((o.variant, o.fault) for case in cases for o in case.outcomes)
    require_no_failure({name for name, fault in faults if fault and fault.cause != BUILD})


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def require_no_failure(failed: set[str]) -> None:
    if failed:
        raise EvidenceError(f"failed: {', '.join(sorted(failed))}.")
