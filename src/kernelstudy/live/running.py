"""Take the engine's steps in this process, and keep their records."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelstudy.base.files import FORMAT
from kernelstudy.engine.activity import ActivityBoard
from kernelstudy.engine.conditions import ConditionsMeter
from kernelstudy.engine.messages import Request
from kernelstudy.engine.supervisor import blame, scrub_records
from kernelstudy.engine.trial import Trial, Worker
from kernelstudy.engine.worker import attempt
from kernelstudy.live.given import GivenOracle
from kernelstudy.live.guest import GuestThreads
from kernelstudy.model.problem import Read
from kernelstudy.model.provenance import Provenance, now
from kernelstudy.model.records import REARRANGED, CaseRecord, Outcome, Record
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.inputs import Inputs
from kernelstudy.operators.oracle import Oracle
from kernelstudy.variants.definition import Kind

_ANONYMOUS = -1  # as a descriptor: memory that no other process sees
_MAY_IGNORE = " (if it may ignore that argument, pass vary=False)"


@dataclass
class InProcess:
    """Stands where a study has its supervisor. A variant that crashes takes the caller along."""

    provenance: Provenance
    kinds: Mapping[str, Kind]
    operator: Operator
    inputs: Inputs
    threads: GuestThreads
    doubts: list[str]
    records: list[Record] = field(default_factory=list)

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        started, start, meter = now(), time.monotonic(), ConditionsMeter()
        worker = Worker(request, ActivityBoard(_ANONYMOUS), self.threads, {}, core=0)
        (case,), (record,) = request.study.cases, request.cases
        while not (reply := attempt(_Trial(worker, case, copy.deepcopy(record), host=self))).done:
            assert reply.fault
            blame(record, reply.variant, reply.fault)
        done, arrays = [self._finished(request, reply.done)], reply.arrays or {}
        scrub_records(done, ())
        if request.phase != "build":
            identity, stored = self.provenance.identity, self.records and self.records[0].arrays
            self.records.append(
                Record(
                    format=FORMAT,
                    run=self.provenance.run,
                    phase=request.phase,
                    shard=0,
                    round=request.round,
                    started=started,
                    seconds=round(time.monotonic() - start, 3),
                    machine=identity.machine,
                    versions=identity.versions,
                    conditions=meter.finish(),
                    cases=done,
                    arrays={key: data for key, data in arrays.items() if key not in stored},
                )
            )
        return done, arrays

    def _finished(self, request: Request, record: CaseRecord) -> CaseRecord:
        if request.phase == "pilot":
            record.doubts += self.doubts
        for outcome in record.outcomes:
            outcome.first_call_us = 0  # this process has called it before
            fault = outcome.fault
            if fault and fault.cause == "wrong" and fault.input_class == REARRANGED:
                outcome.fault = replace(fault, message=fault.message + _MAY_IGNORE)
        return record


@dataclass
class _Trial(Trial):
    host: InProcess = field(kw_only=True)

    @cached_property
    def operator(self) -> Operator:
        return self.host.operator

    @cached_property
    def inputs(self) -> Inputs:
        return self.host.inputs

    @property
    def shares_memory(self) -> bool:
        return self.request.study.device == "cpu"  # a GPU's cache is flushed before each sample

    def oracle(self, read: Read) -> Oracle:
        return GivenOracle(self.operator, self.problem, read)

    def kind(self, outcome: Outcome) -> Kind:
        return self.host.kinds[self.variant(outcome).name]
