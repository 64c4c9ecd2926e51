"""The stages that run variants: build, check, pilot and round. Each does nothing a second time."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelstudy.errors import EvidenceError
from kernelstudy.evidence import machine
from kernelstudy.evidence.files import read_json, write_json
from kernelstudy.evidence.folder import SOURCES, record_name
from kernelstudy.evidence.hashing import file_hash
from kernelstudy.evidence.provenance import Identity
from kernelstudy.evidence.records import FORMAT, CaseRecord, Fault, Outcome, Phase, Record
from kernelstudy.measure.conditions import ConditionsMeter
from kernelstudy.measure.lock import holding, machine_lock
from kernelstudy.measure.messages import Request
from kernelstudy.measure.supervisor import Supervisor
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.disk import require_space
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.prepare import now
from kernelstudy.pipeline.progress import Progress, say
from kernelstudy.study.model import TWIN

_START_UP_S = 3  # of a round, until one has been seen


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


def build(job: Job, variant: str, slice: int) -> None:
    cases = [CaseRecord(case.id, [Outcome(variant)]) for case in job.slice_cases(slice)]
    progress = Progress(f"Building {variant}", len(cases))
    _untimed(job, "build", cases, progress, job.built(variant, slice))


def check(job: Job, shard: int) -> None:
    cases = _built_cases(job, shard)
    _untimed(job, "check", cases, Progress("Checking", len(cases)), job.checked(shard))


def pilot(job: Job, shard: int) -> None:
    cases = _built_cases(job, shard)
    _timed(job, "pilot", shard, 0, cases, Progress("Checks and pilot", len(cases)), {})


def round_(job: Job, shard: int, round: int) -> None:
    first = job.run.record("pilot", shard)
    previous = job.run.record("reported", shard, round - 1) if round else first
    cases = [
        CaseRecord(
            case.case,
            [
                Outcome(
                    o.variant, build=o.build, calls=o.calls, times_us=o.times_us, output=o.output
                )
                for o in case.outcomes
                if o.variant != TWIN and (last := before.outcome(o.variant)) and last.live
            ],
            case.blocks,
        )
        for case, before in zip(first.cases, previous.cases, strict=True)
    ]
    rounds, shards = job.study.protocol.rounds, len(job.study.shards)
    left = sum(
        not (job.run.path / record_name("reported", s, r)).exists()
        for s in range(shards)
        for r in range(rounds)
    )
    label = f"Round {round + 1}/{rounds}" + f" of shard {shard + 1}/{shards}" * (shards > 1)
    round_s = previous.seconds if round else _START_UP_S + _sampling_s(job, first)
    _timed(
        job,
        "reported",
        shard,
        round,
        cases,
        Progress(label, len(cases), left * round_s),
        first.arrays,
    )


def _sampling_s(job: Job, pilot: Record) -> float:
    visits = (
        case.blocks * (o.calls * job.study.protocol.samples + 1) * o.times_us[-1]
        for case in pilot.cases
        for o in case.outcomes
        if o.live
    )
    return sum(visits) / 1e6


def _built_cases(job: Job, shard: int) -> list[CaseRecord]:
    cases = {case.id: CaseRecord(case.id, []) for case in job.study.shards[shard]}
    for variant in job.study.variants:
        for slice in range(job.setup.slices):
            for built in read_json(job.built(variant.name, slice), Untimed).cases:
                if built.case in cases:
                    cases[built.case].outcomes += built.outcomes
    return list(cases.values())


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
    for _ in range(2):  # a person or the system may have killed the worker, but hardly twice
        progress.start, progress.done = time.monotonic(), 0
        progress.show()
        request = Request(
            job.study, *places, phase, round, copy.deepcopy(cases), job.setup.stand_in
        )
        done, arrays = supervisor.run(request)
        faults = _faults(done) - _faults(cases)
        if faults:
            require_space(job.work)
        if not any(fault.cause == "crash" and "SIGKILL" in fault.message for fault in faults):
            break
    return done, arrays


def _faults(cases: list[CaseRecord]) -> set[Fault]:
    return {outcome.fault for case in cases for outcome in case.outcomes if outcome.fault}


def _untimed(
    job: Job, phase: Phase, cases: list[CaseRecord], progress: Progress, file: Path
) -> None:
    if not file.exists():
        with machine_held(alone=False) as lock:
            write_json(file, Untimed(FORMAT, _supervise(job, phase, 0, cases, progress, lock)[0]))


def _timed(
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
        ("kernelstudy's own code", machine.measuring_code_hash(), identity.measuring_code),
        (
            "a tool's version",
            machine.tool_versions(job.study, identity.versions),
            identity.versions,
        ),
        ("the kind of machine", machine.describe_machine(job.study.device), identity.machine),
    ):
        if now_ != then:
            raise EvidenceError(
                f"{job.run.path}: {what} changed during the run, so this round is left out. "
                "Undo the change, or remove the run, and give the command again."
            )
    return identity
