"""Run the engine's steps on a study's cases, and write their records into the run."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import FORMAT, write_json
from kernelstudy.base.hashing import file_hash
from kernelstudy.devices.locks import holding_device
from kernelstudy.devices.machine import describe_machine
from kernelstudy.engine.processes.supervisor import Supervisor
from kernelstudy.engine.steps import Engine, Step
from kernelstudy.engine.timing.stopwatch import Stopwatch
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.provenance import Identity
from kernelstudy.model.records import CaseRecord, Phase
from kernelstudy.pipeline.disk_space import require_space
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.opened_files import noting_opened
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.terminal.progress import Progress, say
from kernelstudy.store.folder import record_name
from kernelstudy.store.selection import selection_hash
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.versions import measuring_code_hash, tool_versions


@dataclass(frozen=True)
class Untimed:
    """The records of a build or a check, which stay in the working folder and not in the run."""

    format: int
    cases: list[CaseRecord]


@contextmanager
def machine_held(device: str, alone: bool) -> Iterator[int]:
    waiting = partial(say, "Waiting for another study on this machine.")
    with holding_device(device, alone, on_wait=waiting) as lock:
        if owners.abandoned():
            raise KeyboardInterrupt
        yield lock


class Recorder:
    """Runs one job's steps in worker processes, and writes their records."""

    def __init__(self, job: Job, phase: Phase) -> None:
        self._job, self._phase, self._reported = job, phase, phase in ("pilot", "reported")
        self._supervisor = Supervisor(job.log(phase), abandoned=owners.abandoned)
        with machine_held("cpu", alone=False):
            self._supervisor.use_the_preloader()
        self._engine = Engine(
            job.study if self._reported else selection_study(job.study),
            Workspace(job.sources, job.builds, job.run.path),
            self._supervisor,
            job.setup.stand_in,
            on_fault=partial(require_space, job.work),
        )

    def untimed(self, cases: list[CaseRecord], label: str, file: Path) -> None:
        if not file.exists():
            with machine_held(self._job.study.device, alone=False) as lock:
                step = self._step(cases, 0, Progress(label, len(cases)), lock)
                write_json(file, Untimed(FORMAT, step.cases))

    def timed(
        self,
        shard: int,
        round: int,
        cases: list[CaseRecord],
        label: str,
        stored: Collection[str] = (),
        left_s: float | None = None,
    ) -> None:
        """Run a timed step and write its record, unless that file exists already.

        `stored` has the keys of arrays that an earlier record holds, so this record omits them. The
        progress line shows `label`, and `left_s`, the seconds that the whole run still needs.
        """
        job = self._job
        file = job.run.path / record_name(self._phase, shard, round)
        if file.exists():
            return
        with machine_held(job.study.device, alone=True) as lock:
            watch = Stopwatch(self._supervisor.cpu_s)
            step = self._step(cases, round, Progress(label, len(cases), left_s), lock)
            record = watch.record(self._phase, round, step, stored)
            identity = _unchanged_identity(job)
            record = replace(
                record,
                run=job.work.name,
                shard=shard,
                machine=identity.machine,
                versions=identity.versions,
                after_selection=selection_hash(job.run, job.study, shard) if self._reported else "",
            )
            write_json(file, record)

    def _step(self, cases: list[CaseRecord], round: int, progress: Progress, lock: int) -> Step:
        def advance(done: int) -> None:
            if owners.abandoned():
                raise KeyboardInterrupt
            progress.show(done)

        self._supervisor.lock, self._supervisor.on_case = lock, advance
        progress.show()
        with noting_opened(self._job):
            return self._engine.step(self._phase, cases, round)


def _unchanged_identity(job: Job) -> Identity:
    """Raise if the sources, tools or hardware have changed during the run. Return its identity."""
    identity, sources = job.run.provenance().identity, job.sources
    names = (path.relative_to(sources).as_posix() for path in sources.rglob("*") if path.is_file())
    frozen = {name: file_hash(sources / name) for name in names if name not in job.setup.spares}
    planned = {name: h for name, h in identity.sources.items() if name not in job.setup.spares}
    if written := sorted(frozen.keys() - planned.keys()):
        raise EvidenceError(
            f"{sources / written[0]}: was written among the run's frozen sources, which must not "
            "change. Remove it, and have the variant write to its working folder instead."
        )
    versions = tool_versions(job.study, identity.versions)
    for what, now_, then in (
        ("its frozen sources", frozen, planned),
        ("kernelstudy's own code", measuring_code_hash(), identity.measuring_code),
        *(
            (f"the version of {tool}", versions.get(tool), identity.versions.get(tool))
            for tool in versions | identity.versions
        ),
        ("the kind of machine", describe_machine(job.study.device), identity.machine),
    ):
        if now_ != then:
            raise EvidenceError(
                f"{job.run.path}: {what} changed during the run, so this round is left out. "
                "To finish this run, undo the change and run the command again. If not, remove it."
            )
    return identity
