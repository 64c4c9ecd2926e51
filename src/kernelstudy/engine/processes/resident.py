"""Run the engine's steps in a long-lived worker, as a `Judge` does between candidates.

The worker keeps its oracle's results and its CUDA context. Each candidate runs in a process of its
own, so a crash or a hang costs only that process.
"""

import copy
import gc
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelstudy.base.errors import MissingError
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.devices.registry import release_free_memory
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.environment import most_threads
from kernelstudy.engine.processes.fork_server import ForkServer
from kernelstudy.engine.processes.shortage import memory_of, require_blameworthy
from kernelstudy.engine.processes.supervisor import (
    blame,
    memory_limit_bytes,
    overrun,
)
from kernelstudy.engine.processes.variant_processes import (
    times_the_allocator,
    wanted_processes,
    work_in,
)
from kernelstudy.engine.processes.worker import attempt
from kernelstudy.engine.trial import Stopped, Trial, Worker
from kernelstudy.model.records import TIMED, Build, CaseRecord, Fault
from kernelstudy.model.study import Case, Study
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Misbehaviour, Raised
from kernelstudy.variants.own_process.client import VariantProcess
from kernelstudy.variants.sampler import Bind

_FREEING_S = 30
_Name = tuple[str, bool]  # a process's key: (variant, whether it is the variant's second copy)


@dataclass
class Resident:
    board: ActivityBoard
    threads: Threads
    forks: ForkServer | None  # if None, each variant's process starts a new Python
    staying: Collection[str]  # baselines that stay loaded between steps, since loading is slow
    # The files for a run's outputs/ folder, by name. They hold right answers, so they stay in
    # memory, where no candidate can read them.
    outputs: dict[str, bytes] = field(default_factory=dict)
    _processes: dict[_Name, VariantProcess] = field(default_factory=dict)
    _spares: list[VariantProcess] = field(default_factory=list)  # started, but given no variant yet
    _loaded: dict[tuple[object, ...], Bind] = field(default_factory=dict)
    _confirmed: set[str] = field(default_factory=set)

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        cases, arrays = {case.id: case for case in request.study.cases}, dict[str, bytes]()
        done = [self._finish(request, cases[r.case], r, arrays) for r in request.cases]
        return done, arrays

    def load_early(self, request: Request) -> None:
        """Load the `staying` baselines now, so that no round holds the device while they load.

        If one fails here, the round loads it again, and records any fault.
        """
        cases = {case.id: case for case in request.study.cases}
        for record in request.cases:
            trial = self._trial(request, cases[record.case], record)
            try:
                for outcome in trial.live():
                    trial.load(outcome)
            except Stopped:
                self.board.clear()
                self.threads.end()
                self.dismiss(even_staying=True)
                return
            self.free_memory()

    def start_early(self, request: Request) -> None:
        """Get the variants' processes ready, so that no round holds the device while they start.

        A case that times malloc is left out, since each of its rounds starts new processes.
        """
        cases = {case.id: case for case in request.study.cases}
        for record in request.cases:
            if not times_the_allocator(request.study, cases[record.case]):
                self._trial(request, cases[record.case], record)

    def preload(self, study: Study) -> None:
        """Import the libraries of the study's variants, so that later processes start with them."""
        if self.forks:
            self.forks.preload(study)
            while self._spares:
                self._spares.pop().kill()

    def start_spares(self, request: Request, count: int) -> None:
        """Keep `count` idle processes ready, since starting CUDA takes longer than a check."""
        while len(self._spares) < count:
            threads = most_threads(request.study)
            spare = (
                self.forks.fork(threads) if self.forks else VariantProcess.fresh(threads, "", {})
            )
            spare.start(
                request.study.device, request.workspace.builds if request.stand_in else None
            )
            self._spares.append(spare)

    def dismiss(self, even_staying: bool = False) -> None:
        """End each variant's process and its descendants, except for the `staying` baselines."""
        for name, process in list(self._processes.items()):
            if even_staying or name[0] not in self.staying or process.has_ended():
                self._end(name)
        if self.forks:
            self.forks.sweep({p.pid for p in (*self._processes.values(), *self._spares)})

    def free_memory(self) -> None:
        gc.collect()
        for (variant, _), process in self._processes.items():
            self.board.post(variant, TIMED, "freeing its memory", _FREEING_S, process.pid)
            with suppress(Raised):  # after a CUDA fault, every call raises
                process.tidy(caches=False)
        self.board.clear()
        release_free_memory()

    def _finish(
        self, request: Request, case: Case, record: CaseRecord, arrays: dict[str, bytes]
    ) -> CaseRecord:
        """Run one case. If a variant fails, end its process and run the case again without it.

        The tensor values that the record refers to are added to `arrays`. If memory runs out and
        no variant is to blame, this raises ShortageError.
        """
        while True:
            if request.is_round and times_the_allocator(request.study, case):
                self.dismiss()  # as in a study, each round gets new heaps and addresses
            trial = self._trial(request, case, record)
            reply = attempt(trial)
            self.board.clear()
            if not reply.done:
                self.threads.end()  # the error skipped this call, which unpins the thread
            # torch frees a GPU's buffer only when each process that shares it has let go of it.
            if request.study.device != "cpu" or len(request.cases) > 1:
                self.free_memory()
            if reply.done:
                arrays |= reply.arrays or {}
                return reply.done
            assert reply.fault
            blamed = [name for name in trial.worker.processes if reply.variant in ("", name[0])]
            # A fault without a variant means that this process ran out of memory while no variant
            # was running.
            fault = reply.fault if reply.variant else replace(reply.fault, in_worker=True)
            self._end_after(request, fault, blamed)
            blame(record, reply.variant, fault)

    def _trial(self, request: Request, case: Case, record: CaseRecord) -> Trial:
        """Make a `Trial` from a copy of `record`, with a process for each variant needing one."""
        wanted = dict(wanted_processes(replace(request, cases=[record])))
        worker = Worker(
            request,
            self.board,
            self.threads,
            {name: self._process(request, name) for name in wanted},
            self.threads.timing_core(),
            load=self._load,
            outputs=self.outputs,
            confirmed=self._confirmed,
        )
        return Trial(worker, case, copy.deepcopy(record))

    def _end_after(self, request: Request, fault: Fault, blamed: list[_Name]) -> None:
        """End the processes that are blamed for `fault`.

        If memory ran out, the amount that this frees helps to tell whether the variant was at
        fault. If it was not, this raises ShortageError.
        """
        is_short = fault.cause == "memory"
        before = memory_of(request) if is_short else None
        for name in blamed:
            self._end(name)
        if is_short:
            require_blameworthy(fault, before, memory_of(request))

    def _process(self, request: Request, name: _Name) -> VariantProcess:
        if name not in self._processes:
            process = self._processes[name] = self._sound_spare(request, name[0])
            limit_bytes = memory_limit_bytes()
            process.stop_for = lambda: overrun(self.board.read(), [process.pid], limit_bytes)
        return self._processes[name]

    def _sound_spare(self, request: Request, variant: str) -> VariantProcess:
        """Take an idle process (a spare) that works, and give it a folder for this variant alone.

        A spare may have been killed as it waited, or may have started while the GPU was full.
        """
        # The name is short, since a socket's path in TMPDIR may have only about 100 bytes.
        folder = Path(tempfile.gettempdir(), bytes_hash(variant.encode())[:8])
        while True:
            is_new = not self._spares
            self.start_spares(request, 1)
            spare = self._spares.pop(0)
            try:
                spare.await_start(variant)
                spare.run(work_in, folder)
                return spare
            except (MissingError, Misbehaviour) as error:
                spare.kill()
                if is_new and isinstance(error, Misbehaviour):
                    raise MissingError(f"a new process {error.fault.message}.") from None
                if is_new:
                    raise

    def _end(self, name: _Name) -> None:
        self._processes.pop(name).kill()
        self._loaded = {key: bind for key, bind in self._loaded.items() if key[0] != name[0]}

    def _load(self, kind: Kind, task: Task, made: Build) -> Bind:
        if task.variant.name not in self.staying:
            return kind.load(task, made)
        if (key := (task.variant.name, task.process, task.problem, made.form)) not in self._loaded:
            self._loaded[key] = kind.load(task, made)
        return self._loaded[key]
