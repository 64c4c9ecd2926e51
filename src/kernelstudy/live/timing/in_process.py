"""Run the engine's checks and rounds for one case in this process, and keep their records."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelstudy.engine.checks.staleness import UNVARIED
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.supervisor import blame
from kernelstudy.engine.processes.worker import attempt
from kernelstudy.engine.steps import Step
from kernelstudy.engine.timing.stopwatch import Stopwatch
from kernelstudy.engine.trial import Trial, Worker
from kernelstudy.live.calls.arguments import NO_ARGUMENT
from kernelstudy.live.case import Prepared
from kernelstudy.live.progress import Progress
from kernelstudy.live.timing.callers_process import CallersThreads
from kernelstudy.method import schedule
from kernelstudy.method.looks import looks_of
from kernelstudy.model.records import REARRANGED, CaseRecord, Record
from kernelstudy.model.study import Study

_ANONYMOUS = -1  # mmap's descriptor for memory that has no file
_MAY_IGNORE = " (if it may ignore that change, pass vary=False)"
_MAY_DRAW = " (if it draws its random numbers in another way, pass check=False)"
_CLOSURE = (
    "A closure's tensors were not varied, so a variant that remembers its answer would pass. "
    "Pass them as arguments to have that checked"
)


@dataclass(frozen=True)
class Timed:
    """The records of one timed case. `run_of` later adds the run's name to them."""

    study: Study
    records: Sequence[Record]
    against: Callable[..., Any] | None  # the callable that the case was checked against
    against_name: str  # its name, if it is a variant and not the reference


@dataclass
class InProcess:
    """Runs the engine's requests for `bench`. With no worker process, a crash ends the caller."""

    study: Study
    prepared: Prepared
    threads: CallersThreads
    progress: Progress
    _records: list[Record] = field(default_factory=list)

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        if request.is_round:
            self.progress.doing = f"timing round {request.round + 1}"
        watch = Stopwatch()
        worker = Worker(
            request,
            ActivityBoard(_ANONYMOUS),
            self.threads,
            processes={},
            core=0,
            operator_of=lambda *_: self.prepared.checks.operator,
            kind_of=lambda variant, _: self.prepared.kinds[variant.name],
        )
        (case,), (record,) = request.study.cases, request.cases
        while not (reply := attempt(Trial(worker, case, copy.deepcopy(record)))).done:
            assert reply.fault
            blame(record, reply.variant, reply.fault)
        step = Step([self._finished(request, reply.done)], reply.arrays or {})
        if request.phase == "pilot" or request.phase == "reported":
            stored = self._records[0].arrays if self._records else {}
            self._records.append(watch.record(request.phase, request.round, step, stored))
        return step.cases, step.arrays

    def timed(self) -> list[Timed]:
        """The timed case in a list, or [] if no round has ended.

        The stopping rule gives an interval only after 6, 12, 18 or 30 rounds. So after Ctrl-C, any
        rounds past the last such count are dropped.
        """
        rounds, against = len(self._records) - 1, self.prepared.checks.against
        if rounds < 1:
            return []
        rounds = max((look for look in looks_of(self.study) if look <= rounds), default=rounds)
        trusted = (against.source, against.name) if against else (None, "")
        return [Timed(self.study, self._records[: 1 + rounds], *trusted)]

    def _finished(self, request: Request, record: CaseRecord) -> CaseRecord:
        if request.phase == "pilot":
            self._add_what_was_known(record)
        against = self.prepared.checks.against
        for outcome in record.outcomes:
            # Report no time for the first call: the real first call, with any compiling, was made
            # earlier and not timed.
            outcome.first_call_us = 0
            if (fault := outcome.fault) and fault.cause == "wrong":
                if fault.input_class == REARRANGED:
                    outcome.fault = replace(fault, message=fault.message + _MAY_IGNORE)
                elif fault.tensor and against and against.is_random:
                    outcome.fault = replace(fault, message=fault.message + _MAY_DRAW)
        return record

    def _add_what_was_known(self, pilot: CaseRecord) -> None:
        checks = self.prepared.checks
        if not checks.against:
            pilot.doubts, pilot.cannot_tell = [], []
        elif checks.problem.inputs[0].name == NO_ARGUMENT:
            pilot.doubts = [_CLOSURE if doubt == UNVARIED else doubt for doubt in pilot.doubts]
        pilot.doubts += checks.doubts
        pilot.cannot_tell += checks.cannot_tell
        for outcome in pilot.outcomes:
            if outcome.live:
                outcome.fault = checks.faults.get(outcome.variant)
            if not checks.against:
                outcome.rms_error = None
        pilot.blocks = schedule.blocks_for(self.study.protocol, pilot)
