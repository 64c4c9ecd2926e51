"""Prepare one problem's oracle and baselines, then build, check and time each candidate.

This runs in the process that a `Judge` starts. A variant's *pilot* is the step that checks it
before any timed round, and also that step's record for one case. A *spare* process is one that is
started ahead of time, for a later variant to run in.
"""

import gc
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kernelstudy import problems
from kernelstudy.base.errors import InputError, MissingError, ShortageError
from kernelstudy.devices.locks import holding_device, lock_of
from kernelstudy.devices.registry import DEVICES, start_device
from kernelstudy.engine.messages import Request, StepKind
from kernelstudy.engine.processes.resident import Resident
from kernelstudy.engine.processes.shortage import memory_of
from kernelstudy.engine.steps import Engine, Step, going_on
from kernelstudy.judge import verdicts
from kernelstudy.judge.candidates import (
    BASELINES,
    INDUCTOR,
    REFERENCE,
    STUDY,
    seeded,
    snapshot_of,
    variant_of,
)
from kernelstudy.judge.messages import Answer, Question, Ready, Setting, failure, joined
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.records import BUILD, CaseRecord, Fault, Outcome
from kernelstudy.model.study import Study
from kernelstudy.oracle import cache
from kernelstudy.pipeline.disk_space import require_space
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.stand_in import shrunk
from kernelstudy.store.run import History, summarize_cases
from kernelstudy.study.freezing.snapshot import frozen_variant
from kernelstudy.study.freezing.working_copy import write_tree
from kernelstudy.study.package_lookup import Locator
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.interpreters import Interpreter

_SEED_BITS = 48
_LOST_SHARE = 0.1  # the process is replaced once it has leaked this share of the GPU's memory


class Session:
    def __init__(self, setting: Setting, folder: Path, host: Resident) -> None:
        asked, self._problem = setting.asked, setting.here / setting.asked.problem
        with chdir(setting.here):
            snapshot = setting.snapshot or adjusted(snapshot_of(asked, {}), setting.quick)
        self._asked, self._host, self._locator = asked, host, Locator(Interpreter())
        self._workspace = Workspace(folder / "sources", folder / "builds", folder / "evidence")
        write_tree(self._workspace.sources, snapshot.files, snapshot.spares)
        study, device = snapshot.study, DEVICES[asked.device]
        self._no_device = device.missing() or device.unshareable()
        if self._no_device and not device.stand_in:
            raise MissingError(self._no_device)
        # Candidates' processes may see `_public`, so only `_study` has the secret seed.
        self._public = shrunk(study) if self._no_device else study
        self._study = seeded(self._public, secrets.randbits(_SEED_BITS))
        self._spare_count = 1  # how many spare processes to keep; a check alone needs just one
        cache.hold_in_memory()
        self._preload(REFERENCE)
        start_device(asked.device, self._workspace.builds if self._no_device else None)
        self._request = Request(
            self._public, self._workspace, "build", 0, [], bool(self._no_device)
        )
        self._settled_share = 1.0  # the share of the GPU's memory that we hold between candidates
        # The reference's pilot also measures the error bounds that candidates must meet.
        self._reference = self._pilot(self._study, self._blank(REFERENCE))
        if fault := _memory_fault(self._reference):
            raise ShortageError(
                f"{asked.problem}: its reference {fault.message}. Free some memory, or use "
                "smaller sizes."
            )
        self._settle()
        # Any file that appears in this folder later, including in TMPDIR, belongs to a candidate.
        self._folder, self._own_files = folder, set(folder.rglob("*"))
        self.rest()

    @property
    def ready(self) -> Ready:
        return Ready(self._study.cases[0].op, self._study.device, self._no_device, self._reference)

    def answer(self, question: Question) -> Answer:
        try:
            return self._judge(question)
        except InputError as error:  # the candidate is unreadable, or loads once but not twice
            return failure(self.ready, question, Fault(BUILD, str(error)))

    def _judge(self, question: Question) -> Answer:
        if self._no_device and not question.check:
            raise MissingError(f"nothing can be timed here: {self._no_device} Check it instead.")
        name, study = question.name, self._study_with(question)
        pilots = self._pilot(study, self._blank(name))
        is_timed = not question.check and any(pilot.outcomes[0].live for pilot in pilots)
        histories = self._timed(study, pilots) if is_timed else self._untimed(pilots)
        summaries = () if question.check else summarize_cases(study, histories)
        return Answer(verdicts.candidate(name, question.file, histories, summaries), pilots)

    @property
    def is_spent(self) -> bool:
        """Whether so much GPU memory has leaked that this process should be replaced.

        torch never frees memory that was shared with a process when it crashed.
        """
        return self._held_share() > self._settled_share + _LOST_SHARE

    def rest(self) -> None:
        """End the last candidate's processes, remove its files, and start spare processes."""
        self._host.dismiss()
        self._remove_files()
        self._free_memory()
        self._host.start_spares(self._request, self._spare_count)

    def _free_memory(self) -> None:
        for case in self._study.cases:
            problems.load(case.problem, self._workspace.sources).reference.forget()
        self._host.free_memory()

    def _held_share(self) -> float:
        memory = memory_of(self._request)
        return memory.own_bytes / memory.total_bytes if memory else 0

    def _remove_files(self) -> None:
        """Remove the last candidate's files, which a later one of the same name would reuse."""
        _remove_all_but(self._own_files, self._folder)

    def _folder_of(self, question: Question) -> Path:
        """The folder with the candidate's file. Source text is written to a temporary one."""
        if question.source is None:
            return question.here
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        with suppress(OSError):  # a candidate may import the problem from beside it
            shutil.copy(self._problem, folder)
        (folder / question.candidate).write_text(question.source, "utf-8", errors="replace")
        return folder

    def _study_with(self, question: Question) -> Study:
        """Copy a candidate's sources in, and return a study that compares it with each baseline."""
        case, sources, here = (
            self._study.cases[0],
            self._workspace.sources,
            self._folder_of(question),
        )
        operators = {case.op: problems.load(case.problem, sources)}
        with chdir(here):
            variant = variant_of(self._asked, question.name, question.candidate, operators)
        variant, files, spares = frozen_variant(
            variant, here / STUDY, self._study.protocol, self._locator
        )
        write_tree(sources, files, spares)
        pairs = tuple((variant.name, peer) for peer in BASELINES)
        return replace(self._study, variants=(variant, *self._study.variants), compare=pairs)

    def _preload(self, baseline: str) -> None:
        """Import a baseline's libraries, unless Triton's interpreter must be switched on first."""
        if not self._no_device:
            self._host.preload(replace(self._public, variants=(self._public.variant(baseline),)))

    def _blank(self, name: str) -> list[CaseRecord]:
        """An empty record of one variant for each case, which the engine's steps fill in."""
        return [CaseRecord(case.id, [Outcome(name)]) for case in self._study.cases]

    def _pilot(self, study: Study, blank: list[CaseRecord]) -> list[CaseRecord]:
        """Build and check one variant. If memory runs out, lock others off the device and retry.

        On a shared GPU, retry even if the variant itself seems to have used up the memory: another
        Judge may have taken it, and freed it again before we measured.
        """
        try:
            pilots = self._build_and_pilot(study, blank, alone=False)
            is_short = _memory_fault(pilots) or any(p.outcomes[0].lacked_memory for p in pilots)
            if not (is_short and memory_of(self._request) and self._can_retry()):
                return pilots
        except ShortageError:
            if not self._can_retry():
                raise
        with holding_device(study.device, alone=True):
            return self._build_and_pilot(study, blank, alone=True)

    def _can_retry(self) -> bool:
        """Free the first try's memory. Return False if too much leaked for a fair retry."""
        self._host.dismiss()
        self._free_memory()
        return not self.is_spent

    def _build_and_pilot(
        self, study: Study, blank: list[CaseRecord], alone: bool
    ) -> list[CaseRecord]:
        """Build one variant, and check it. `alone` means that the caller has locked the device.

        Otherwise the build locks the device only while it uses the GPU, and the checks share the
        lock.
        """
        engine = self._engine(study)
        unlocked = replace(self._workspace, gpu_lock=None if alone else lock_of(study.device))
        built = self._step(replace(engine, workspace=unlocked), "build", blank).cases
        if not any(case.outcomes[0].live for case in built):
            return built
        with nullcontext() if alone else holding_device(study.device, alone=False):
            pilots = self._step(engine, "pilot", built).cases
        # A CPU standing in for the GPU may lack an operator, through no fault of the candidate.
        if not self._no_device:
            _fail_if_it_declines_all(pilots)
        return pilots

    def _engine(self, study: Study) -> Engine:
        on_fault = partial(require_space, self._workspace.builds)
        return Engine(study, self._workspace, self._host, bool(self._no_device), on_fault)

    def _step(
        self, engine: Engine, phase: StepKind, cases: list[CaseRecord], round: int = 0
    ) -> Step:
        """Run one step. `RunSession` overrides this, to note the files and arrays to store."""
        return engine.step(phase, cases, round)

    def _untimed(self, pilots: Sequence[CaseRecord]) -> list[History]:
        records = zip(self._study.cases, joined(self._reference, pilots), strict=True)
        return [History(case, pilot, []) for case, pilot in records]

    @cached_property
    def _inductor(self) -> list[CaseRecord]:
        before = set(self._folder.rglob("*"))
        self._preload(INDUCTOR)
        # Timing needs two processes: for the candidate, and for its twin (the same code, as a
        # control). On CUDA, where a process starts slowly, keep two more: for the candidate's
        # pilot, and for the reference.
        self._spare_count = 4 if self._public.device == "cuda" else 2
        self._host.start_spares(self._request, self._spare_count)
        pilots = self._pilot(self._study, self._blank(INDUCTOR))
        self._settle()
        unlocked = replace(self._workspace, gpu_lock=lock_of(self._study.device))
        self._host.load_early(replace(self._request, workspace=unlocked, cases=pilots))
        self._own_files |= set(self._folder.rglob("*")) - before
        return pilots

    def _settle(self) -> None:
        """After a baseline's pilot: free memory, call `gc.freeze`, and note GPU memory in use."""
        self._free_memory()
        # On CUDA, end the baseline's process too, since the pilot's profiler has slowed it.
        self._host.dismiss(even_staying=self._study.device == "cuda")
        gc.freeze()
        self._settled_share = self._held_share()

    @contextmanager
    def _timing(self, study: Study, pilots: list[CaseRecord]) -> Iterator[list[CaseRecord]]:
        """Lock others off the device, choose each variant's calls per sample, and yield the pilots.

        The variants' processes start before the lock is taken, so that others need not wait for
        that.
        """
        self._host.start_early(replace(self._request, study=study, phase="reported", cases=pilots))
        with holding_device(study.device, alone=True):
            DEVICES[study.device].warm_up()
            yield self._step(self._engine(study), "pacing", pilots).cases

    def _timed(self, study: Study, own: Sequence[CaseRecord]) -> list[History]:
        # End the candidate's process. On CUDA, the pilot's profiler has slowed it. On any device, a
        # file that it wrote during Inductor's pilot would be taken for Inductor's, and never
        # removed.
        self._host.dismiss()
        pilots = joined(self._reference, self._inductor, own)
        engine, stopping = self._engine(study), stopping_of(study)
        with self._timing(study, pilots) as paced:
            steps = [paced]
            while cases := [c for c in going_on(study, steps, stopping) if _has(c, own[0])]:
                steps.append(engine.step("reported", cases, len(steps) - 1).cases)
        return [
            History(case, pilot, [r for step in steps[1:] for r in step if r.case == case.id])
            for case, pilot in zip(study.cases, paced, strict=True)
        ]


def _memory_fault(pilots: Sequence[CaseRecord]) -> Fault | None:
    faults = (pilot.outcomes[0].fault for pilot in pilots)
    return next((fault for fault in faults if fault and fault.cause == "memory"), None)


def _fail_if_it_declines_all(pilots: Sequence[CaseRecord]) -> None:
    """Fail a candidate that was built, but raised NotImplementedError in every case.

    A stub does that, and so does torch, for a misspelt `forward` or an operator's wrong dtype.
    """
    outcomes = [pilot.outcomes[0] for pilot in pilots]
    if all(o.build and o.skipped and o.variant not in BASELINES for o in outcomes):
        for outcome in outcomes:
            outcome.fault = Fault("error", f"raised NotImplementedError: {outcome.skipped}")
            outcome.skipped = ""


def _remove_all_but(kept: set[Path], folder: Path) -> None:
    for entry in folder.iterdir():
        is_folder = entry.is_dir() and not entry.is_symlink()
        if is_folder and entry in kept:
            _remove_all_but(kept, entry)
        elif is_folder:
            shutil.rmtree(entry, ignore_errors=True)
        elif entry not in kept:
            entry.unlink(missing_ok=True)


def _has(record: CaseRecord, pilot: CaseRecord) -> bool:
    """Whether the only variant of `pilot` is still in `record`."""
    return bool(record.outcome(pilot.outcomes[0].variant))
