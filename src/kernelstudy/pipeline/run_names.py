"""Name a run by a hash of its study, sources and machine, and find its folder. Writes nothing.

`--again` makes a *repeat*: another run with the same hash, and a number after it.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.audit import integrity
from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.base.files import FORMAT
from kernelstudy.base.hashing import bytes_hash, document_hash
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.processes import environment
from kernelstudy.model.provenance import Identity, repeat_name, run_name
from kernelstudy.model.study import Study
from kernelstudy.pipeline.host import Host, describe_host
from kernelstudy.pipeline.job import Job, Setup
from kernelstudy.pipeline.stand_in import shrunk
from kernelstudy.planner.auto import planned
from kernelstudy.store.folder import PROVENANCE
from kernelstudy.study.freezing.public_plan import public_plan
from kernelstudy.study.freezing.snapshot import Snapshot
from kernelstudy.variants.versions import measuring_code_hash

# This file holds the output folder's *mark*: random bytes that are hashed into each run's name. The
# dot keeps it apart from the studies' folders.
MARK = ".mark"


@dataclass(frozen=True)
class Named:
    snapshot: Snapshot  # after `params: auto` is resolved, and any cases are shrunk
    identity: Identity
    setup: Setup

    @property
    def first_run(self) -> str:
        return run_name(self.identity, 1)


def name_run(
    snapshot: Snapshot,
    mark: Callable[[], bytes],
    check: bool = False,
    launcher: Sequence[str] = (),
) -> Named:
    """Collect all that the run's name is hashed from: its plan, sources, tools and machine.

    `mark` returns the output folder's random bytes. It may create their file, so it is called only
    once the study is known to be runnable.
    """
    host = describe_host(snapshot.study, sorted(snapshot.imported), launcher)
    stand_in = _require_tools(snapshot.study, host, check)
    if stand_in:
        snapshot = replace(snapshot, study=shrunk(snapshot.study))
    if not snapshot.is_planned:
        snapshot = planned(snapshot, host.machine, host.versions)
    study, cores = snapshot.study, host.machine.cores
    spares = {name: spare.sha256 for name, spare in snapshot.spares.items()}
    # The run's name also depends on secrets, and on files that the run may not store. They are
    # hashed with the output folder's random mark, so that they cannot be guessed from the name.
    hidden = [spares, snapshot.secrets, snapshot.outside]
    private = document_hash(hidden) if any(hidden) else ""
    identity = Identity(
        plan=public_plan(study),
        sources={name: bytes_hash(data) for name, data in sorted(snapshot.files.items())},
        measuring_code=measuring_code_hash(),
        versions=host.versions,
        machine=host.machine,
        environment=environment.recorded(study, os.environ),
        mark=bytes_hash(mark() + private.encode())[:16],
    )
    slices, sweep_slices = _slices(study, cores), _sweep_slices(study, cores)
    setup = Setup(FORMAT, study, slices, stand_in, sweep_slices, spares)
    return Named(snapshot, identity, setup)


def stored_mark(state: Path) -> bytes:
    return (state / MARK).read_bytes() if (state / MARK).exists() else b""


def current_job(named: Named, state: Path, again: bool) -> tuple[Job, int]:
    """Return the job to resume, reuse or start, and its repeat number.

    A finished run is reused only if its files match their hashes. With `again`, it gets a repeat.
    """
    first = named.first_run

    def job_of(repeat: int) -> Job:
        return Job(state / named.identity.plan.name / repeat_name(first, repeat))

    numbers = (run.name.partition("-")[2] for run in job_of(1).run.path.parent.glob(f"{first}-*"))
    repeat = max((int(number) for number in numbers if number.isdigit()), default=1)
    job = job_of(repeat)
    # Checking out another git branch removes a published run, but leaves its untracked outputs/. Do
    # not reuse such a folder.
    if job.run.path.exists() and not (job.run.path / PROVENANCE).exists():
        return job_of(repeat + 1), repeat + 1
    try:
        finished = job.sealed
        if finished and not again:
            integrity.check_files(job.run, integrity.check_provenance(job.run))
    except EvidenceError as error:
        if not again:
            raise EvidenceError(f"{job.run.path}: {error}. Restore it, or add --again.") from None
        finished = True
    if finished and again:
        return job_of(repeat + 1), repeat + 1
    return job, repeat


def _require_tools(study: Study, host: Host, check: bool) -> bool:
    """Raise if a tool is missing. Returns whether an interpreter must replace the device."""
    stand_in = DEVICES[study.device].stand_in
    if host.no_device and not (check and stand_in):
        instead = f" `kernelstudy check` runs it in {stand_in.name}." if stand_in else ""
        raise MissingError(f"{study.name}: cannot be timed here: {host.no_device}{instead}")
    if host.no_compiler:
        raise MissingError(host.no_compiler)
    return bool(host.no_device)


def _slices(study: Study, cores: int) -> int:
    """How many jobs share a variant's builds. Few do, since each job must start new processes."""
    problems = {(case.problem, case.threads) for case in study.cases}
    return max(1, min(math.ceil(len(problems) / 2), cores // 3))


def _sweep_slices(study: Study, cores: int) -> int:
    """How many jobs share a sweep's builds: at most one per core, or per 2 cores in a GPU study.

    That is more than for other variants, since sweeps take most of a study's build time.
    """
    most = max((len(variant.settings()) for variant in study.swept), default=1)
    return max(1, min(most // 2, cores if study.device == "cpu" else cores // 2))
