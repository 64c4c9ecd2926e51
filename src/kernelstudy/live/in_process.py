"""Take the engine's steps in this process, and keep their records."""

import copy
import time
from dataclasses import dataclass, field, replace

from kernelstudy.base.files import FORMAT
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.supervisor import blame, scrub_records
from kernelstudy.engine.processes.worker import attempt
from kernelstudy.engine.timing.machine_load import ConditionsMeter
from kernelstudy.engine.trial import Live, Trial, Worker
from kernelstudy.live.callers_process import GuestThreads
from kernelstudy.model.provenance import Provenance, now
from kernelstudy.model.records import REARRANGED, CaseRecord, Record

_ANONYMOUS = -1  # as a descriptor: memory that no other process sees
_MAY_IGNORE = " (if it may ignore that argument, pass vary=False)"


@dataclass
class InProcess:
    """Stands where a study has its supervisor. A variant that crashes takes the caller along."""

    provenance: Provenance
    live: Live
    threads: GuestThreads
    doubts: list[str]
    records: list[Record] = field(default_factory=list)

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        started, start, meter = now(), time.monotonic(), ConditionsMeter()
        worker = Worker(request, ActivityBoard(_ANONYMOUS), self.threads, {}, 0, self.live)
        (case,), (record,) = request.study.cases, request.cases
        while not (reply := attempt(Trial(worker, case, copy.deepcopy(record)))).done:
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
