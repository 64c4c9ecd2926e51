"""Run workers until every case is done, and survive whatever a variant does to one."""

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import msgspec
import psutil

from kernelstudy.base.errors import EvidenceError, error_of
from kernelstudy.base.processes import ending
from kernelstudy.base.scrub import scrub
from kernelstudy.engine import activity
from kernelstudy.engine.environment import worker_environment
from kernelstudy.engine.messages import Reply, Request
from kernelstudy.model.records import CaseRecord, Fault

_POLL_S = 0.5
_MEMORY_SHARE = 0.8  # of what is free when a worker starts


class Killed(EvidenceError):
    """Someone else ended a worker, and no variant is to blame."""


@dataclass(frozen=True)
class Supervisor:
    log: Path  # takes whatever workers and variants print
    lock: int | None = None  # the machine's, which a worker holds too, for as long as it lives
    on_case: Callable[[int], object] = lambda done: None
    abandoned: Callable[[], bool] = lambda: False  # whether whoever asked for this is gone

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        done: list[CaseRecord] = []
        arrays: dict[str, bytes] = {}
        while pending := request.cases[len(done) :]:
            for reply in self._replies(replace(request, cases=pending)):
                if reply.done:
                    done.append(reply.done)
                    arrays |= reply.arrays or {}
                    self.on_case(len(done))
                elif reply.fault:
                    _blame(request.cases[len(done)], reply.variant, reply.fault)
                else:
                    raise error_of(reply.status, reply.error)
        roots = request.workspace.evidence, request.workspace.builds
        for outcome in (outcome for record in done for outcome in record.outcomes):
            outcome.skipped = scrub(outcome.skipped, roots)
            outcome.fault = outcome.fault and _scrubbed(outcome.fault, roots)
            outcome.findings = [_scrubbed(finding, roots) for finding in outcome.findings]
        return done, arrays

    def _replies(self, request: Request) -> Iterator[Reply]:
        """One worker's: its finished cases, and then what stopped it, if anything did."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as shared:
            given.write(pickle.dumps(request))
            given.seek(0)
            shared.write(bytes(activity.SIZE_BYTES))
            shared.flush()
            board, (reading, writing) = activity.ActivityBoard(shared.fileno()), os.pipe()
            worker = self._start(request, given, writing, shared.fileno())
            os.close(writing)
            try:
                yield from self._watch(worker, reading, board, len(request.cases))
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker.pid, signal.SIGKILL)  # with all that it started
                worker.wait()
                os.close(reading)

    def _start(
        self, request: Request, given: IO[bytes], replies: int, board: int
    ) -> "subprocess.Popen[bytes]":
        request.workspace.builds.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "kernelstudy.engine.worker",
                    str(replies),
                    str(board),
                ],
                stdin=given,
                stdout=log,
                stderr=log,
                cwd=request.workspace.builds,
                env=worker_environment(request.study),
                pass_fds=[each for each in (replies, board, self.lock) if each is not None],
                start_new_session=True,
            )

    def _watch(
        self,
        worker: "subprocess.Popen[bytes]",
        replies: int,
        board: activity.ActivityBoard,
        cases: int,
    ) -> Iterator[Reply]:
        memory_limit = psutil.virtual_memory().available * _MEMORY_SHARE
        unread, cause, what = b"", "crash", ""
        while not what:
            if select.select([replies], [], [], _POLL_S)[0] and (
                chunk := os.read(replies, 1 << 20)
            ):
                *lines, unread = (unread + chunk).split(b"\n")
                for line in lines:
                    yield (reply := msgspec.json.decode(line, type=Reply))
                    cases -= 1
                    if not cases or not reply.done:
                        return
            elif self.abandoned():
                raise KeyboardInterrupt
            elif worker.poll() is not None:
                what = ending(worker.returncode)
            elif 0 < board.read().deadline < time.monotonic():
                cause, what = "hang", "was stopped at its time limit (protocol: timeout_s)"
            elif (
                max(map(_resident_bytes, {worker.pid, board.read().pid or worker.pid}))
                > memory_limit
            ):
                cause, what = (
                    "memory",
                    f"was stopped for taking over {memory_limit / 2**30:.1f} GiB",
                )
        now = board.read()
        if not now.variant and worker.returncode == -signal.SIGKILL:
            raise Killed(f"a worker was killed while no variant was running. See {self.log}.")
        if not now.variant and cause != "memory":
            raise EvidenceError(f"a worker {what} while no variant was running. See {self.log}.")
        message = f"{what} while {now.doing or 'being checked'}"
        yield Reply(variant=now.variant, fault=Fault(cause, message, now.input_class or "timed"))


def _blame(record: CaseRecord, variant: str, fault: Fault) -> None:
    blamed = [o for o in record.outcomes if o.live and variant in ("", o.variant)]
    if not blamed:
        raise EvidenceError(f"{record.case}: {fault}")
    for outcome in blamed:
        outcome.fault = fault


def _scrubbed(fault: Fault, roots: tuple[Path, ...]) -> Fault:
    return replace(fault, message=scrub(fault.message, roots))


def _resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
