"""Have the engine take cases through one step, and keep its record in the run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import write_json
from kernelstudy.base.formats import FORMAT
from kernelstudy.base.hashing import file_hash
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.machine import describe_machine
from kernelstudy.engine.conditions import ConditionsMeter
from kernelstudy.engine.running import Engine, Step
from kernelstudy.engine.supervisor import Supervisor
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.provenance import Identity, now
from kernelstudy.model.records import CaseRecord, Phase, Record
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.disk import require_space
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import Progress, say
from kernelstudy.store.folder import SOURCES, record_name
from kernelstudy.store.selection import selection_hash
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.versions import measuring_code_hash, tool_versions


@dataclass(frozen=True)
class Untimed:
    """What a build or a check leaves in the working folder."""

    format: int
    cases: list[CaseRecord]


@contextmanager
def machine_held(alone: bool) -> Iterator[int]:
    waiting = partial(say, "Waiting for another study on this machine.")
    with holding(machine_lock(), shared=not alone, on_wait=waiting) as lock:
        if owners.abandoned():
            raise KeyboardInterrupt
        yield lock


def _step(
    job: Job, phase: Phase, round: int, cases: list[CaseRecord], progress: Progress, lock: int
) -> Step:
    def advance(done: int) -> None:
        if owners.abandoned():
            raise KeyboardInterrupt
        progress.done = done - 1  # a step may start again
        progress.advance()

    engine = Engine(
        job.study if phase in ("pilot", "reported") else selection_study(job.study),
        Workspace(job.run.path / SOURCES, job.builds, job.run.path),
        Supervisor(job.log(phase), lock, advance, owners.abandoned),
        job.setup.stand_in,
        on_fault=partial(require_space, job.work),
    )
    progress.start = time.monotonic()
    progress.show()
    return engine.step(phase, cases, round)


def run_untimed(
    job: Job, phase: Phase, cases: list[CaseRecord], progress: Progress, file: Path
) -> None:
    if not file.exists():
        with machine_held(alone=False) as lock:
            write_json(file, Untimed(FORMAT, _step(job, phase, 0, cases, progress, lock).cases))


def run_timed(
    job: Job,
    phase: Phase,
    shard: int,
    round: int,
    cases: list[CaseRecord],
    progress: Progress,
    stored: dict[str, bytes],
) -> None:
    file = job.run.path / record_name(phase, shard, round)
    with machine_held(alone=True) as lock:
        if file.exists():
            return
        started, start, meter = now(), time.monotonic(), ConditionsMeter()
        step = _step(job, phase, round, cases, progress, lock)
        seconds, conditions = float(f"{time.monotonic() - start:.3f}"), meter.finish()
        identity = _unchanged_identity(job)
        new = {key: data for key, data in step.arrays.items() if key not in stored}
        reported = phase in ("pilot", "reported")
        record = Record(
            format=FORMAT,
            run=job.work.name,
            phase=phase,
            shard=shard,
            round=round,
            started=started,
            seconds=seconds,
            machine=identity.machine,
            versions=identity.versions,
            conditions=conditions,
            cases=step.cases,
            arrays=new,
            after_selection=selection_hash(job.run, job.study, shard) if reported else "",
        )
        write_json(file, record)


def _unchanged_identity(job: Job) -> Identity:
    """A round from other code, tools or hardware must not join this run."""
    identity, sources = job.run.provenance().identity, job.run.path / SOURCES
    frozen = {
        p.relative_to(sources).as_posix(): file_hash(p) for p in sources.rglob("*") if p.is_file()
    }
    for what, now_, then in (
        ("its frozen sources", frozen, identity.sources),
        ("kernelstudy's own code", measuring_code_hash(), identity.measuring_code),
        (
            "a tool's version",
            tool_versions(job.study, identity.versions),
            identity.versions,
        ),
        ("the kind of machine", describe_machine(job.study.device), identity.machine),
    ):
        if now_ != then:
            raise EvidenceError(
                f"{job.run.path}: {what} changed during the run, so this round is left out. "
                "Undo the change, or remove the run, and give the command again."
            )
    return identity
