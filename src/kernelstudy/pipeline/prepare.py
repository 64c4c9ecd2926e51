"""Name a run from its contents, and make its working folder ready for Snakemake."""

import math
import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import MissingError
from kernelstudy.base.files import write_bytes, write_json
from kernelstudy.base.git import git_state
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.base.locks import holding
from kernelstudy.devices import DEVICES
from kernelstudy.engine import environment
from kernelstudy.model.provenance import Identity, Provenance, now, repeat_name, run_name
from kernelstudy.model.records import FORMAT
from kernelstudy.model.study import Study
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.disk import require_space
from kernelstudy.pipeline.host import Host, describe_host
from kernelstudy.pipeline.job import STATE, Job, Setup
from kernelstudy.pipeline.stand_in import shrunk
from kernelstudy.planner.auto import planned
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, PROVENANCE, SOURCES
from kernelstudy.study.freeze import Snapshot, public_plan
from kernelstudy.variants.versions import measuring_code_hash


@dataclass(frozen=True)
class Prepared:
    job: Job
    lock: int  # a descriptor; whoever holds it is the only one at work on this run
    cores: int  # of the machine that times it


def prepare(
    snapshot: Snapshot,
    out: Path,
    held: ExitStack,
    again: bool = False,
    check: bool = False,
    launcher: Sequence[str] = (),
    plan: bool = True,
) -> Prepared:
    """The run stays locked until `held` closes. Without `plan`, `params: auto` stays as it is."""
    file = snapshot.origin
    host = describe_host(snapshot.study, sorted(snapshot.imported), launcher)
    stand_in = _require_tools(snapshot.study, host, file, check)
    if stand_in:
        snapshot = replace(snapshot, study=shrunk(snapshot.study))
    if plan:
        snapshot = planned(snapshot, host.machine, host.versions)
    study, state = snapshot.study, Path(os.path.abspath(out)) / STATE
    identity = Identity(
        plan=public_plan(study),
        sources={name: bytes_hash(data) for name, data in sorted(snapshot.files.items())},
        measuring_code=measuring_code_hash(),
        versions=host.versions,
        machine=host.machine,
        environment=environment.settings(study),
        mark=_mark(state),
    )
    require_space(state)
    first = run_name(identity, 1)
    waiting = partial(print, "Waiting for another command that is at work on this run.", flush=True)
    lock = held.enter_context(holding(state / study.name / f"{first}.lock", on_wait=waiting))

    def job_of(repeat: int) -> Job:
        return Job(state / study.name / repeat_name(first, repeat))

    runs = job_of(1).run.path.parent.glob(f"{first}-*")
    repeat = max((int(n) for run in runs if (n := run.name.partition("-")[2]).isdigit()), default=1)
    repeat += again and job_of(repeat).sealed
    job = job_of(repeat)
    owners.take_over(job, waiting)
    if not (job.run.path / PROVENANCE).exists():
        shutil.rmtree(job.work, ignore_errors=True)
        git = git_state(file.parent, snapshot.paths)
        _stage(job, snapshot, Provenance(FORMAT, job.work.name, repeat, now(), identity, git))
    if not (job.work / "setup.json").exists():
        slices, sweeps = (
            _slices(study, host.machine.cores),
            _sweep_slices(study, host.machine.cores),
        )
        write_json(job.work / "setup.json", Setup(FORMAT, study, slices, stand_in, sweeps))
    _issue_receipts(job)
    return Prepared(job, lock, host.machine.cores)


def _require_tools(study: Study, host: Host, file: Path, check: bool) -> bool:
    """Returns whether a stand-in must take the device's place."""
    stand_in = DEVICES[study.device].stand_in
    if host.no_device and not (check and stand_in):
        instead = f" `kernelstudy check` runs it in {stand_in.name}." if stand_in else ""
        raise MissingError(f"{file}: cannot be timed here: {host.no_device}{instead}")
    if host.no_compiler:
        raise MissingError(host.no_compiler)
    return bool(host.no_device)


def _mark(state: Path) -> str:
    """Random, and ignored by git, so that a fresh clone measures for itself."""
    with holding(state / "mark.lock"):
        if not (state / "mark").exists():
            write_bytes(state / IGNORE, IGNORE_ALL)
            write_bytes(state / "mark", secrets.token_bytes(16))
        return bytes_hash((state / "mark").read_bytes())[:16]


def _slices(study: Study, cores: int) -> int:
    """Each build job pays for its own imports, so they are few."""
    problems = {(case.op, case.shape, case.dtype, case.threads) for case in study.cases}
    return max(1, min(math.ceil(len(problems) / 2), cores // 3))


def _sweep_slices(study: Study, cores: int) -> int:
    """Sweeps are most of a study's building, so they get every core. On a GPU a job is dear."""
    most = max((len(variant.settings()) for variant in study.swept), default=1)
    return max(1, min(most // 2, cores if study.device == "cpu" else cores // 2))


def _stage(job: Job, snapshot: Snapshot, provenance: Provenance) -> None:
    for name, data in snapshot.files.items():
        (job.staged / SOURCES / name).parent.mkdir(parents=True, exist_ok=True)
        (job.staged / SOURCES / name).write_bytes(data)
    write_bytes(job.staged / IGNORE, IGNORE_ALL)
    write_json(job.staged / PROVENANCE, provenance)


def _issue_receipts(job: Job) -> None:
    """Afresh each time, so that none outlives the evidence for it."""
    shutil.rmtree(job.work / "receipts", ignore_errors=True)
    job.error_file.unlink(missing_ok=True)
    for step in job.finished_steps():
        receipt = Path(job.receipt(step))
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
        # One time for all, so that none is older than what it follows; and the same time on
        # every day, so that a user's own rules do not run again.
        issued = (job.run.path / PROVENANCE).stat().st_mtime
        os.utime(receipt, (issued, issued))
