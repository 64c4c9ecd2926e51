"""`Trial` runs the variants of one case in a worker, and blames each error on the right one.

A *turn* is one `Trial.attend` block, in which a single variant runs. The *pilot* is the phase that
checks the variants before any timing. A *scenario* is an untimed check on an edge case.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from kernelstudy import problems
from kernelstudy.base.errors import KernelstudyError
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.base.locks import holding
from kernelstudy.base.scrub import scrub_params
from kernelstudy.devices.definition import Buffers, Device, Placement
from kernelstudy.devices.registry import DEVICES, release_free_memory
from kernelstudy.devices.threads import SETTLE_LIMIT_S, Threads, Turns
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.variant_processes import has_open, process_name, runs_apart
from kernelstudy.engine.timing.claimed_times import Clocked
from kernelstudy.method.judging import Finding
from kernelstudy.model.arrays import moved_to
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.problem import Problem, Read
from kernelstudy.model.records import INEXACT, TIMED, Build, CaseRecord, Fault, Outcome
from kernelstudy.model.study import TWIN, Case, Protocol, Variant
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.memory import oracle_bytes
from kernelstudy.oracle.operator import Operator
from kernelstudy.variants import gpu_lock, registry
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Misbehaviour, Raised, declines, is_full_disk, raised_of
from kernelstudy.variants.own_process.client import VariantProcess
from kernelstudy.variants.sampler import Bind, Sampler

SLOW_STEP_FACTOR = 20  # multiplies the time limit of a step that may compile
_STEP_SAMPLES = 16  # a turn's time limit allows for this many samples beyond `protocol.samples`
_LARGE_BYTES = 64 << 20
_CALL_RESULTS = 3  # a call and reading its results take about 3 times the results' memory
_WORST = 1e30  # caps a stored error, since JSON has no infinity


class Stopped(Exception):
    """A variant failed and may have damaged the process, so the case restarts without it."""

    def __init__(self, variant: str, fault: Fault) -> None:
        self.variant, self.fault = variant, fault


@dataclass(frozen=True)
class Worker:
    """The state that all cases in one worker process share."""

    request: Request
    board: ActivityBoard
    threads: Threads
    processes: Mapping[tuple[str, bool], VariantProcess]
    core: int  # the core to which every timed call is pinned
    # `bench` and `judge` replace these three functions, since they already hold the operator or the
    # loaded variants.
    operator_of: Callable[[Problem, Path], Operator] = problems.load
    kind_of: Callable[[Variant, str], Kind] = registry.kind_of
    load: Callable[[Kind, Task, Build], Bind] = lambda kind, task, made: kind.load(task, made)
    # If set, the files of the run's outputs/ folder are kept here by name, and not written to disk.
    outputs: dict[str, bytes] | None = None
    # The ids of the cases whose float64 reference has already been checked against the CPU.
    confirmed: set[str] = field(default_factory=set)


@dataclass
class Trial:
    """One case in one phase or round: its inputs, its variants, and the record being filled in."""

    worker: Worker
    case: Case
    record: CaseRecord
    arrays: dict[str, bytes] = field(default_factory=dict)

    @property
    def request(self) -> Request:
        return self.worker.request

    @property
    def protocol(self) -> Protocol:
        return self.request.study.protocol

    @property
    def problem(self) -> Problem:
        return self.case.problem

    @cached_property
    def operator(self) -> Operator:
        return self.worker.operator_of(self.problem, self.request.workspace.sources)

    @cached_property
    def inputs(self) -> Inputs:
        # A study on CUDA overrides the problem's own device: on a cluster, the problem may have
        # been created on a host without a GPU.
        device = "cuda" if self.request.study.device == "cuda" else self.problem.device
        device = "" if self.request.stand_in or device == "cpu" else device
        return Inputs(self.problem, self.request.workspace.sources, self.operator, device)

    @property
    def device(self) -> Device:
        return DEVICES["cpu" if self.request.stand_in else self.request.study.device]

    def oracle(self, read: Read) -> Oracle:
        return Oracle(self.operator, self.problem, read)

    def live(self) -> list[Outcome]:
        return [outcome for outcome in self.record.outcomes if outcome.live]

    def studied(self) -> list[Outcome]:
        """The user's own variants that have not failed or been skipped.

        That leaves out baselines, a sweep's settings, and the twin (a variant's second copy, timed
        as a control).
        """
        own = ((o, self.variant(o)) for o in self.live() if o.variant != TWIN)
        return [o for o, variant in own if not variant.is_baseline and not variant.is_setting]

    @cached_property
    def shares_memory(self) -> bool:
        """Whether all variants run on a CPU in the process that calls `bench`, on its one heap."""
        kinds = map(self.kind, self.live())
        return self.request.study.device == "cpu" and any(not kind.reloads for kind in kinds)

    def variant(self, outcome: Outcome) -> Variant:
        name = self.record.twin_of if outcome.variant == TWIN else outcome.variant
        return self.request.study.variant(name)

    def kind(self, outcome: Outcome) -> Kind:
        kind = self.worker.kind_of(self.variant(outcome), self.case.op)
        return registry.in_own_process(kind) if self.process(outcome) else kind

    def may_change(self, outcome: Outcome) -> list[int]:
        own = self.variant(outcome).may_change(self.problem)
        return sorted({*own, *self.kind(outcome).overwrites(self.problem)})

    def is_copy(self, outcome: Outcome) -> bool:
        return self.variant(outcome).is_copy(self.case)

    def process(self, outcome: Outcome) -> VariantProcess | None:
        variant = self.variant(outcome)
        if not runs_apart(self.request.study, self.case, variant):
            return None
        return self.worker.processes.get(process_name(variant, outcome.variant == TWIN))

    def turns(self, outcome: Outcome) -> Turns:
        return self.process(outcome) or self.worker.threads

    def task(self, outcome: Outcome) -> Task:
        request, case, variant = self.request, self.case, self.variant(outcome)
        return Task(
            replace(variant, params=variant.params_in(case, outcome.setting)),
            self.problem,
            case.boundary,
            variant.threads_in(case),
            request.study.device,
            request.stand_in,
            request.workspace,
            self.process(outcome),
            self.protocol.cache == "cold",
        )

    def buffers(self, placement: Placement) -> Buffers:
        shared = any(map(self.process, self.live()))
        outputs = not any(self.kind(outcome).owns_outputs for outcome in self.live())
        return self.device.buffers(self.problem, replace(placement, shared=shared, outputs=outputs))

    def timed_buffers(self, seed: str = "") -> Buffers:
        """Allocate the buffers for timed calls. `seed` varies their addresses.

        A variant's process can read the `Placement`, and the seed would let it predict the inputs.
        So the placement holds only a hash of the seed.
        """
        cold = self.protocol.cache == "cold" and not self.request.stand_in
        buffers = self.buffers(Placement(seed and bytes_hash(seed.encode()), rotate=cold))
        for which_set in range(1, buffers.sets if buffers.device == "cpu" else 0):
            for index in range(len(self.problem.inputs)):
                period = self.inputs.period(f"set/{which_set}", index)
                buffers.fill(index, period, which_set)
        return buffers

    def fill(self, buffers: Buffers, key: object) -> None:
        for index in range(len(self.problem.inputs)):
            buffers.fill(index, self.inputs.period(key, index))

    def load(self, outcome: Outcome) -> Bind | None:
        task, kind = self.task(outcome), self.kind(outcome)
        with self.attend(outcome, doing="loading", slow=True):
            bind = self.worker.load(kind, task, outcome.build or Build())
            self.turns(outcome).forget_pools()
            outcome.params, outcome.threads = scrub_params(task.variant.params), task.threads
            outcome.own_process = kind.own_process
            if kind.own_process or kind.times_itself:
                return lambda buffers: Clocked(bind(buffers))
            return bind
        return None

    @contextmanager
    def attend(
        self,
        outcome: Outcome,
        input_class: str = TIMED,
        doing: str = "running",
        slow: bool = False,
        timed: bool = False,
    ) -> Iterator[None]:
        """Give the variant a turn: set its threads and time limit, and blame it for any error.

        An error is raised again as `Stopped`. Afterwards, no running thread and no changed
        floating-point mode is left for the next variant.
        """
        variant, process, turns = self.variant(outcome), self.process(outcome), self.turns(outcome)
        board, core = self.worker.board, self.worker.core if timed else None
        pid = process.pid if process else os.getpid()
        board.post(variant.name, input_class, doing, self._limit_s(variant, slow), pid)
        try:
            turns.begin(variant.threads_in(self.case), core)
            # Pin this process to the variant's core, so that a request to the variant's process
            # need not wake another core.
            self.worker.threads.pin(core)
            take = partial(self._taking_the_gpu, process)
            with gpu_lock.taken_by(take), self._declining(outcome, input_class):
                yield
            self.worker.threads.pin(None)
            if not turns.end() and self.request.phase != "build":
                message = f"left a thread running for over {SETTLE_LIMIT_S:g} s after it returned"
                raise Misbehaviour(Fault("threads", message))
        except (KernelstudyError, KeyboardInterrupt, Stopped):
            raise
        except BaseException as error:
            if is_full_disk(error):
                raise
            fault = self.fault_of(error, input_class)
            if fault.cause == "crash":
                fault = replace(fault, message=f"{fault.message} while {doing}")
            if fault.cause == "memory" and process:
                fault = replace(fault, in_worker=not isinstance(error, Raised | Misbehaviour))
            raise Stopped(variant.name, fault) from None
        board.clear()

    @contextmanager
    def _taking_the_gpu(self, process: VariantProcess | None, alone: bool) -> Iterator[None]:
        """Hold the GPU's lock for a variant. Its time limit is paused while others hold it."""
        file = self.request.workspace.gpu_lock or gpu_lock.default_file()

        def require_another_holder() -> None:
            if process and has_open(process.pid, file):
                raise Misbehaviour(Fault("hang", "waited for the GPU's lock, which it held itself"))

        with ExitStack() as held:
            with self.worker.board.paused():
                held.enter_context(holding(file, not alone, require_another_holder))
            yield

    @contextmanager
    def threads(self, count: int) -> Iterator[None]:
        """Use `count` threads for the worker's own work, such as the oracle."""
        self.worker.threads.begin(count, None)
        yield
        self.worker.threads.end()

    @contextmanager
    def _declining(self, outcome: Outcome, input_class: str) -> Iterator[None]:
        """Skip a variant that raises Skip or NotImplementedError on the ordinary inputs.

        After the pilot, or in a scenario, the error is raised instead.
        """
        try:
            yield
        except Exception as error:
            if input_class != TIMED or self.request.is_after_the_pilot or not declines(error):
                raise
            outcome.skipped = str(error) or "not implemented for this case"

    def _limit_s(self, variant: Variant, slow: bool) -> float:
        timeout_s = self.protocol.timeout_s
        # A short limit is meant for the candidates. Inductor compiles in each of its processes.
        if self.protocol.keep_going and variant.is_baseline:
            timeout_s = max(timeout_s, Protocol().timeout_s)
        factor = SLOW_STEP_FACTOR if slow or self.request.stand_in else 1
        sampling_s = (self.protocol.samples + _STEP_SAMPLES) * self.protocol.sample_ms / 1000
        return timeout_s * factor + 2 * sampling_s

    def fault_of(self, error: BaseException, input_class: str = TIMED) -> Fault:
        fault = error.fault if isinstance(error, Misbehaviour) else raised_of(error).fault
        if fault.cause == "memory":
            size = f"{self.problem.held_bytes / 2**20:,.0f} MiB"
            fault = replace(fault, message=f"{fault.message}; this case's buffers are {size}")
        return replace(fault, input_class=input_class)

    def read(self, sampler: Sampler, rows: range | None = None) -> list[Array]:
        """Each result's flat elements in `rows`, or in all rows, on the oracle's device."""
        problem = self.problem
        return [
            self.placed(sampler.result(index, problem.span(result, rows or range(problem.rows))))
            for index, result in enumerate(problem.results)
        ]

    def placed(self, values: Array) -> Array:
        return moved_to(values, self.inputs.device)

    def is_short_of_memory(self, further_bytes: int = 0) -> bool:
        """Whether the device may lack the memory for the oracle's work plus `further_bytes`."""
        if not self._is_large() or not (memory := self.device.memory()):
            return False
        need_bytes = oracle_bytes(
            self.problem, self.operator.reference.is_derived, self.inputs.device
        )
        return memory.usable_bytes < 2 * need_bytes + further_bytes

    def _is_large(self) -> bool:
        """Whether the case's tensors take over 64 MiB, or over half of the GPU's memory is in use.

        The latter catches a small case with large intermediates, which each process keeps cached.
        """
        if self.problem.held_bytes > _LARGE_BYTES:
            return True
        memory = self.device.memory()
        return memory is not None and memory.free_bytes < memory.total_bytes / 2

    def held(self, results: list[Array]) -> list[Array]:
        """Return results to keep for a later check, moved to the host if device memory is short."""
        call_bytes = _CALL_RESULTS * sum(result.nbytes for result in results)
        is_short = call_bytes > _LARGE_BYTES and self.is_short_of_memory(call_bytes)
        return list(map(on_the_host, results)) if is_short else results

    def inspect(self, outcome: Outcome, buffers: Buffers, input_class: str = TIMED) -> None:
        """Blame the variant that has just run if it changed an input or a buffer's guard bytes."""
        buffers.restore(self.may_change(outcome))
        if fault := buffers.repair():
            self.fail(outcome, replace(fault, input_class=input_class))

    def release(
        self, outcome: Outcome, sampler: Sampler, buffers: Buffers, input_class: str = TIMED
    ) -> None:
        self.inspect(outcome, buffers, input_class)
        sampler.discard()

    def end_visit(self, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> None:
        """Check the buffers after a variant's turn. If variants share a heap, free its results too.

        A result that stayed allocated would keep malloc from returning the free memory below it,
        and the next variant would get that memory without page faults.
        """
        if self.shares_memory:
            self.release(outcome, sampler, buffers)
        else:
            self.inspect(outcome, buffers)

    def shrink(self) -> None:
        """In a large case, free unused buffers and return free memory to the system."""
        if self._is_large():
            for process in self.worker.processes.values():
                process.tidy(caches=False)
            release_free_memory()

    def judge(self, outcome: Outcome, finding: Finding, input_class: str = TIMED) -> None:
        worst = float(f"{min(finding.worst, _WORST):.6g}")
        outcome.errors[input_class] = max(worst, outcome.errors.get(input_class, 0.0))
        if not (fault := finding.fault(input_class)):
            return
        if not self.problem.takes_tolerance:  # so do not suggest a tolerance
            fault = replace(fault, tolerance=None)
        if input_class != TIMED or not finding.is_within(self._leeway(outcome)):
            self.wrong(outcome, fault)
        elif all(found.cause != INEXACT for found in outcome.findings):
            message = f"is less accurate than the bound allows, by up to {worst:,.1f} times"
            outcome.findings.append(replace(fault, cause=INEXACT, message=message))

    def _leeway(self, outcome: Outcome) -> Mapping[str, float]:
        """How far each result may exceed its error bound and still be timed.

        Only baselines get such a leeway. A baseline is timed as its users write it, even if that
        rounds more often than the bound allows.
        """
        return self.record.leeway if self.variant(outcome).is_baseline else {}

    def wrong(self, outcome: Outcome, fault: Fault) -> None:
        """Fail the variant for a wrong answer, or only note it if the variant waives that scenario.

        A baseline's wrong answer in any scenario is also only noted.
        """
        if fault.input_class == TIMED or not self.variant(outcome).tolerates(fault.input_class):
            self.fail(outcome, fault)
        elif all(found.input_class != fault.input_class for found in outcome.findings):
            outcome.findings.append(fault)

    def fail(self, outcome: Outcome, fault: Fault) -> None:
        """Record the fault, unless there is an earlier one.

        The twin is a second copy of one variant, timed as a control, so its fault fails both.
        """
        for failed in (outcome, self.record.outcome(self.variant(outcome).name)):
            if failed:
                failed.fault = failed.fault or fault
