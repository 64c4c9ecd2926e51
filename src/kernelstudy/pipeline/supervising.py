"""Take cases through one phase in supervised workers, and keep what they give."""

import copy
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import write_json
from kernelstudy.base.hashing import file_hash
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.machine import describe_machine
from kernelstudy.engine.conditions import ConditionsMeter
from kernelstudy.engine.messages import Request
from kernelstudy.engine.supervisor import Supervisor
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.provenance import Identity, now
from kernelstudy.model.records import FORMAT, CaseRecord, Fault, Outcome, Phase, Record
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.disk import require_space
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import Progress, say
from kernelstudy.store.folder import SOURCES, record_name
from kernelstudy.store.selection import selection_hash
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


def _supervise(
    job: Job, phase: Phase, round: int, cases: list[CaseRecord], progress: Progress, lock: int
) -> tuple[list[CaseRecord], dict[str, bytes]]:
    """A failure goes on record for good, so it must be the variant's own."""

    def advance() -> None:
        if owners.abandoned():
            raise KeyboardInterrupt
        progress.advance()

    supervisor = Supervisor(job.log(phase), lock, advance, owners.abandoned)
    places = str(job.run.path), str(job.builds)
    study = job.study if phase in ("pilot", "reported") else selection_study(job.study)
    for _ in range(2):  # a person or the system may have killed the worker, but hardly twice
        progress.start, progress.done = time.monotonic(), 0
        progress.show()
        request = Request(study, *places, phase, round, copy.deepcopy(cases), job.setup.stand_in)
        done, arrays = supervisor.run(request)
        faults = _faults(done) - _faults(cases)
        if faults:
            require_space(job.work)
        if not any(fault.cause == "crash" and "SIGKILL" in fault.message for fault in faults):
            break
    return done, arrays


def _faults(cases: list[CaseRecord]) -> set[Fault]:
    return {outcome.fault for case in cases for outcome in case.outcomes if outcome.fault}


def run_untimed(
    job: Job, phase: Phase, cases: list[CaseRecord], progress: Progress, file: Path
) -> None:
    if not file.exists():
        with machine_held(alone=False) as lock:
            write_json(file, Untimed(FORMAT, _supervise(job, phase, 0, cases, progress, lock)[0]))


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
        done, arrays = _supervise(job, phase, round, cases, progress, lock)
        seconds, conditions = float(f"{time.monotonic() - start:.3f}"), meter.finish()
        identity = _unchanged_identity(job)
        new = {key: data for key, data in arrays.items() if key not in stored}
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
            cases=done,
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


def next_round(pilot: CaseRecord, variants: Collection[str]) -> CaseRecord:
    """What a round takes over from the pilot, or from the screening."""
    outcomes = [
        Outcome(
            o.variant,
            build=o.build,
            calls=o.calls,
            times_us=o.times_us,
            output=o.output,
            setting=o.setting,
        )
        for o in pilot.outcomes
        if o.variant in variants
    ]
    return CaseRecord(pilot.case, outcomes, pilot.blocks)
