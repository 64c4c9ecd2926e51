"""Run workers until every case is done. Replace a worker that crashes, hangs or fills memory."""

import os
import select
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import psutil

from kernelstudy.base.credentials import redacted
from kernelstudy.base.errors import EvidenceError, error_of
from kernelstudy.base.processes import ending
from kernelstudy.devices.machine import free_memory_bytes
from kernelstudy.engine.messages import Reply, Request
from kernelstudy.engine.processes import activity_board
from kernelstudy.engine.processes.preloader_client import forked_server
from kernelstudy.engine.processes.printed import Printed
from kernelstudy.engine.processes.server_client import POLL_S, Server, fresh_server
from kernelstudy.engine.processes.variant_processes import times_the_allocator
from kernelstudy.model.records import TIMED, CaseRecord, Fault

_CHECKED = "being checked"
# A process is stopped if it uses over this share of the memory that was free when it started.
_MEMORY_SHARE = 0.8


class Killed(EvidenceError):
    """A worker got SIGKILL from outside while no variant was running, so none is to blame."""


@dataclass
class Supervisor:
    """Runs one study's requests in workers. A variant's failure restarts its case without it."""

    log: Path  # when a worker ends, what it and its variants printed is appended to this file
    on_case: Callable[[int], object] = lambda done: None
    # Returns True once the `kernelstudy` command that asked for this work has ended.
    abandoned: Callable[[], bool] = lambda: False
    lock: int | None = None  # the device lock's descriptor; each worker keeps it open until it ends
    _server: Server | None = field(default=None, init=False)
    _workers_cpu_s: list[float] = field(default_factory=list, init=False)
    _printed: Printed = field(default_factory=Printed, init=False)

    def use_the_preloader(self) -> None:
        """Get a server from the preloader, a process that has imported the libraries, if one runs.

        Do not call this while holding the machine's lock exclusively: the preloader takes that lock
        in shared mode while it imports.
        """
        if forked := forked_server(self._printed.descriptor, self.abandoned):
            self._server = Server(forked.connection, forked)

    def cpu_s(self) -> float:
        """The CPU time that this supervisor's workers and their server have used."""
        return sum(self._workers_cpu_s) + (self._server.cpu_s() if self._server else 0)

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        done: dict[str, CaseRecord] = {}
        arrays: dict[str, bytes] = {}
        while pending := _for_one_worker(request, [r for r in request.cases if r.case not in done]):
            self._workers_cpu_s.append(0)
            for reply in self._replies(replace(request, cases=pending)):
                self._workers_cpu_s[-1] = max(self._workers_cpu_s[-1], reply.cpu_s)
                if reply.done:
                    done[reply.done.case] = reply.done
                    arrays |= reply.arrays or {}
                    self.on_case(len(done))
                elif reply.fault:
                    blame(
                        next(r for r in pending if r.case not in done), reply.variant, reply.fault
                    )
                else:
                    raise error_of(reply.status, redacted(reply.error))
        return [done[record.case] for record in request.cases], arrays

    def _replies(self, request: Request) -> Iterator[Reply]:
        """Start one worker. Yield its finished cases, and then what stopped it, if anything did."""
        if not self._server or not self._server.is_up:
            self._server = fresh_server(request, self._printed.descriptor)
        server, (reading, writing) = self._server, os.pipe()
        with tempfile.TemporaryFile() as shared:
            shared.truncate(activity_board.SIZE_BYTES)
            board = activity_board.ActivityBoard(shared.fileno())
            descriptors = [writing, shared.fileno(), *([] if self.lock is None else [self.lock])]
            try:
                try:
                    server.start_worker(request, descriptors, self.abandoned)
                finally:
                    os.close(writing)
                yield from self._watch(server, reading, board, len(request.cases))
            finally:
                server.stop_worker()
                os.close(reading)
                self.log.parent.mkdir(parents=True, exist_ok=True)
                with self.log.open("a", encoding="utf-8") as log:
                    log.write(self._printed.take())

    def _watch(
        self, server: Server, replies: int, board: activity_board.ActivityBoard, cases: int
    ) -> Iterator[Reply]:
        limit_bytes, unread, fault = memory_limit_bytes(), b"", None
        while not fault:
            self._printed.drain()
            if select.select([replies], [], [], POLL_S)[0] and (chunk := os.read(replies, 1 << 20)):
                *lines, unread = (unread + chunk).split(b"\n")
                for line in lines:
                    yield (reply := msgspec.json.decode(line, type=Reply))
                    cases -= 1
                    if not cases or not reply.done:
                        return
            elif self.abandoned():
                raise KeyboardInterrupt
            elif (status := server.status()) is not None:
                fault = _fault(now := board.read(), "crash", ending(status), max(0, -status))
            else:
                now = board.read()
                fault = overrun(now, {server.worker, now.pid or server.worker}, limit_bytes)
        if not now.variant and server.status() == -signal.SIGKILL:
            raise Killed(f"a worker was killed while no variant was running. See {self.log}.")
        if not now.variant and fault.cause != "memory":
            what = fault.message.removesuffix(f" while {_CHECKED}")
            raise EvidenceError(f"a worker {what} while no variant was running. See {self.log}.")
        yield Reply(variant=now.variant, fault=fault)


def memory_limit_bytes() -> float:
    return free_memory_bytes() * _MEMORY_SHARE


def overrun(now: activity_board.Activity, pids: Iterable[int], limit_bytes: float) -> Fault | None:
    """A fault if the activity is past its deadline, or one of `pids` is over the memory limit."""
    if 0 < now.deadline < time.monotonic():
        return _fault(now, "hang", "was stopped at its time limit (protocol: timeout_s)")
    if max(map(_resident_bytes, pids)) > limit_bytes:
        return _fault(now, "memory", f"was stopped for taking over {limit_bytes / 2**30:.1f} GiB")
    return None


def _fault(now: activity_board.Activity, cause: str, what: str, ended_by: int = 0) -> Fault:
    message = f"{what} while {now.doing or _CHECKED}"
    return Fault(cause, message, now.input_class or TIMED, signal=ended_by)


def _for_one_worker(request: Request, pending: list[CaseRecord]) -> list[CaseRecord]:
    """Choose the next worker's cases.

    A case whose timed calls include malloc needs a fresh heap, and so gets a worker to itself. All
    other cases share the first worker.
    """
    if request.phase in ("build", "check"):
        return pending
    study = request.study
    alone = {case.id for case in study.cases if times_the_allocator(study, case)}
    return [record for record in pending if record.case not in alone] or pending[:1]


def blame(record: CaseRecord, variant: str, fault: Fault) -> None:
    blamed = [o for o in record.outcomes if o.live and variant in ("", o.variant)]
    if not blamed:
        raise EvidenceError(f"{record.case}: {fault}")
    for outcome in blamed:
        outcome.fault = fault


def _resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
