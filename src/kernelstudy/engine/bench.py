"""One case in a worker: its variants, and the blame for whatever goes wrong while one runs."""

import errno
import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kernelstudy.base.errors import KernelstudyError
from kernelstudy.base.scrub import scrub_params
from kernelstudy.devices import DEVICES
from kernelstudy.devices.definition import Buffers, Device, Placement
from kernelstudy.engine import floating_point
from kernelstudy.engine.activity import ActivityBoard
from kernelstudy.engine.messages import Request
from kernelstudy.engine.threads import SETTLE_LIMIT_S, Threads
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.records import TIMED, Build, CaseRecord, Fault, Outcome
from kernelstudy.model.study import TWIN, Case, Variant
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.inputs import CaseInputs
from kernelstudy.operators.oracle import Finding
from kernelstudy.store.folder import SOURCES
from kernelstudy.variants import kind_of
from kernelstudy.variants.definition import (
    Bind,
    Misbehaviour,
    Sampler,
    Skip,
    Task,
    runnable_operator,
)

SLOW_STEP_FACTOR = 20  # of the time limit, for what may compile
_STEP_SAMPLES = 16  # a step of the pilot or a warm-up takes fewer
_WORST = 1e30  # JSON has no infinity


class Stopped(Exception):
    """A variant may have left the process unfit, so the case starts again, without it."""

    def __init__(self, variant: str, fault: Fault) -> None:
        self.variant, self.fault = variant, fault


@dataclass
class Bench:
    request: Request
    case: Case
    record: CaseRecord
    board: ActivityBoard
    threads: Threads
    arrays: dict[str, bytes] = field(default_factory=dict)

    @cached_property
    def op(self) -> Operator:
        return runnable_operator(self.case, Path(self.request.run), Path(self.request.builds))

    @cached_property
    def inputs(self) -> CaseInputs:
        return CaseInputs(self.case, self.op, Path(self.request.run) / SOURCES)

    @property
    def device(self) -> Device:
        return DEVICES["cpu" if self.request.stand_in else self.request.study.device]

    @property
    def whole_output(self) -> range:
        return range(math.prod(self.op.output_shape(self.case.shape)))

    def live(self) -> list[Outcome]:
        return [outcome for outcome in self.record.outcomes if outcome.live]

    def variant(self, outcome: Outcome) -> Variant:
        name = self.record.twin_of if outcome.variant == TWIN else outcome.variant
        return self.request.study.variant(name)

    def task(self, outcome: Outcome) -> Task:
        request = self.request
        places = Path(request.run), Path(request.builds)
        variant = self.variant(outcome)
        variant = replace(variant, params=variant.params_in(self.case, outcome.setting))
        return Task(variant, self.case, request.study.device, request.stand_in, *places)

    def buffers(self, seed: str = "", fence: str = "") -> Buffers:
        rotate = self.request.study.protocol.cache == "cold"
        return self.device.buffers(self.case, Placement(seed, fence, rotate))

    def fill(self, buffers: Buffers, key: object) -> None:
        for index in range(len(self.op.operands)):
            buffers.fill(index, self.inputs.period(key, index))

    def load(self, outcome: Outcome) -> Bind | None:
        task = self.task(outcome)
        with self.attend(outcome, doing="loading", slow=True):
            bind = kind_of(task.variant, self.case.op).load(task, outcome.build or Build())
            self.threads.forget_pools()
            outcome.params, outcome.threads = scrub_params(task.variant.params), task.threads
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
        """Whatever happens inside is the variant's doing, under its time limit and its threads.

        It leaves no running thread and no floating-point mode for the next variant to meet.
        """
        variant, protocol = self.variant(outcome), self.request.study.protocol
        factor = SLOW_STEP_FACTOR if slow or self.request.stand_in else 1
        sampling_s = (protocol.samples + _STEP_SAMPLES) * protocol.sample_ms / 1000
        limit_s = protocol.timeout_s * factor + 2 * sampling_s
        self.threads.grant(variant.threads_in(self.case))
        self.threads.pin(timed)
        self.board.post(variant.name, input_class, doing, limit_s)
        try:
            yield
            self._settle()
        except (KernelstudyError, KeyboardInterrupt, Stopped):
            raise
        except Misbehaviour as error:
            raise Stopped(variant.name, replace(error.fault, input_class=input_class)) from None
        except BaseException as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            declined = isinstance(error, Skip | NotImplementedError) and input_class == TIMED
            if not declined or self.request.is_round:
                raise Stopped(variant.name, fault_of(error, self.case, input_class)) from None
            outcome.skipped = str(error) or "not implemented for this case"
        floating_point.restore()
        self.threads.pin(False)
        self.board.clear()

    def _settle(self) -> None:
        if self.request.phase != "build" and not self.threads.settle():
            message = f"left a thread running for over {SETTLE_LIMIT_S:g} s after it returned"
            raise Misbehaviour(Fault("threads", message))

    def inspect(self, outcome: Outcome, buffers: Buffers, input_class: str = TIMED) -> None:
        """Blame the variant that has just run for any change to a guard or an input."""
        fault = buffers.repair()
        if fault and not (fault.cause == "input" and self.variant(outcome).inplace):
            self.fail(outcome, replace(fault, input_class=input_class))

    def release(
        self, outcome: Outcome, sampler: Sampler, buffers: Buffers, input_class: str
    ) -> None:
        self.inspect(outcome, buffers, input_class)
        sampler.discard()

    def judge(self, outcome: Outcome, finding: Finding, input_class: str = TIMED) -> None:
        worst = float(f"{min(finding.worst, _WORST):.6g}")
        outcome.errors[input_class] = max(worst, outcome.errors.get(input_class, 0.0))
        if not finding.ok:
            values = repr(finding.got), repr(finding.exact)
            self.wrong(outcome, Fault("wrong", "wrong output", input_class, finding.index, *values))

    def wrong(self, outcome: Outcome, fault: Fault) -> None:
        if fault.input_class == TIMED or not self.variant(outcome).tolerates(fault.input_class):
            self.fail(outcome, fault)
        elif all(found.input_class != fault.input_class for found in outcome.findings):
            outcome.findings.append(fault)

    def fail(self, outcome: Outcome, fault: Fault) -> None:
        """The first fault stands. A twin's is its original's too."""
        for failed in (outcome, self.record.outcome(self.variant(outcome).name)):
            if failed:
                failed.fault = failed.fault or fault


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()


def fault_of(error: BaseException, case: Case, input_class: str = TIMED) -> Fault:
    if out_of_memory(error):
        size = case.operator.elements_moved(case.shape) * DTYPES[case.dtype].itemsize
        message = f"ran out of memory; this case's buffers are {size / 2**20:,.0f} MiB"
        return Fault("memory", message, input_class)
    traceback.print_exception(error)  # into the log
    text = " ".join(str(error).split())[:400]
    return Fault("error", f"raised {type(error).__name__}: {text}", input_class)
