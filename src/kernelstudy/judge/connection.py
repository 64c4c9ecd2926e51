"""Start the process that judges one problem's candidates, send it questions, and clean up."""

import os
import shutil
import signal
import tempfile
import time
import weakref
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Pipe
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from kernelstudy.base.errors import EvidenceError, InputError, KernelstudyError, MissingError
from kernelstudy.base.processes import ending
from kernelstudy.engine.processes import activity_board
from kernelstudy.engine.processes.environment import environment_for
from kernelstudy.engine.processes.printed import Printed
from kernelstudy.engine.processes.spawn import start_module
from kernelstudy.judge.candidates import BASELINES, THREADS
from kernelstudy.judge.messages import (
    BOARD,
    Answer,
    Measured,
    Question,
    Ready,
    Setting,
    TimeAll,
    failed_pilots,
    failure,
)
from kernelstudy.model.records import Fault
from kernelstudy.oracle import cache
from kernelstudy.pipeline.terminal.progress import say

_POLL_S = 0.2
# Once a variant is past its time limit, the judge's process has this long to stop it, before we
# kill that process itself.
_GRACE_S = 10
_LOG_CHARACTERS = 2000


class Server:
    """The client's handle on the judge's process. After a crash, the next call gets a new one."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self._process = setting, _Process()
        self.ready = self._process.prepare(setting)

    def answer(self, question: Question) -> Answer:
        self._revive()
        try:
            answer: Answer = self._process.ask(question)
        except MissingError:
            self._process.end()  # this frees all of its memory, and the next call gets a new one
            raise
        except _Lost as lost:
            if lost.variant in BASELINES:
                raise MissingError(
                    f"the baseline '{lost.variant}' {lost.fault.message}. Try again."
                ) from None
            if lost.fault.signal == signal.SIGKILL and not lost.variant:
                raise MissingError(
                    "the judge's process was killed while no candidate was running. Try again."
                ) from None
            return replace(failure(self.ready, question, lost.fault), printed=lost.log)
        if answer.is_last:
            self._process.end()
        return replace(answer, printed=self._process.said)

    def measure(self, timing: TimeAll) -> Measured:
        """Time all candidates. If one crashes the judge's process, start again without that one."""
        while True:
            self._revive()
            try:
                measured: Measured = self._process.ask(timing)
                return replace(measured, printed=self._process.said)
            except _Lost as lost:
                if not any(p.outcomes[0].live for p in timing.pilots.get(lost.variant, ())):
                    raise lost.error(self._setting) from None
                failed = failed_pilots(self.ready, lost.variant, lost.fault)
                timing = TimeAll(timing.pilots | {lost.variant: failed})

    def close(self) -> None:
        self._process.end()

    def _revive(self) -> None:
        if not self._process.is_up:
            self._process.end()
            self._process = _Process()
            try:
                self._process.prepare(self._setting)
            except InputError as error:  # an InputError would wrongly blame the next candidate
                raise MissingError(f"the problem could not be prepared again: {error}") from None


class _Lost(Exception):
    """The judge's own process has ended, or had to be ended."""

    def __init__(self, fault: Fault, log: str, variant: str) -> None:
        """`variant` names the variant that was running at the time, or is ""."""
        self.fault, self.log, self.variant = fault, log, variant

    def error(self, setting: Setting) -> EvidenceError:
        problem, what = setting.asked.problem, self.fault.message
        return EvidenceError(f"{problem} {what}. That process said:\n{self.log}")


class _Process:
    """The judge's process, with the folder that holds all that it writes."""

    def __init__(self) -> None:
        folder = Path(tempfile.mkdtemp(prefix="kernelstudy-")).resolve()
        (folder / "tmp").mkdir()
        # `said` holds what the process printed while it answered the last question.
        self._printed, self.said = Printed(), ""
        with (folder / BOARD).open("w+b") as file:
            file.truncate(activity_board.SIZE_BYTES)
            self._board = activity_board.ActivityBoard(file.fileno())
        environment = environment_for(THREADS, os.environ) | {"TMPDIR": str(folder / "tmp")}
        # By default Inductor's cache is under TMPDIR, which is new and empty for every Judge.
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache.folder().with_name("inductor")))
        self._connection, theirs = Pipe()
        with theirs:
            self._process = start_module(
                "kernelstudy.judge.server",
                theirs.fileno(),
                str(os.getpid()),
                environment=environment,
                folder=folder / "builds",
                output=self._printed.descriptor,
            )
        self._owner = os.getpid()
        self._end = weakref.finalize(self, _end, self._process, folder, self._owner)

    @property
    def is_up(self) -> bool:
        """Whether the process is running, and is ours. A fork of the caller must start its own."""
        return self._owner == os.getpid() and self._end.alive and self._process.poll() is None

    def end(self) -> None:
        self._end()
        self._connection.close()
        self._board.close()

    def prepare(self, setting: Setting) -> Ready:
        try:
            ready: Ready = self.ask(setting)
        except _Lost as lost:
            raise lost.error(setting) from None
        except KernelstudyError:
            self.end()
            raise
        return ready

    def ask(self, question: object) -> Any:
        try:
            answer = self._answer(question)
        # End the process even on Ctrl-C, or its late reply would be taken for the answer to the
        # next question.
        except BaseException:
            self.end()
            raise
        self.said = self._printed.take()
        if isinstance(answer, KernelstudyError):
            raise answer
        return answer

    def _answer(self, question: object) -> Any:
        with suppress(EOFError, ConnectionError):
            self._connection.send(question)
            while isinstance(answer := self._message(), str):  # a line of progress
                say(answer)
            return answer
        status = self._process.wait()
        message = f"brought down the judge's own process, which {ending(status)}"
        raise self._lost(Fault("crash", message, signal=max(0, -status)))

    def _message(self) -> Any:
        while not self._connection.poll(_POLL_S):
            self._printed.drain()
            if 0 < self._board.read().deadline < time.monotonic() - _GRACE_S:
                raise self._lost(Fault("hang", "was stopped at its time limit"))
        return self._connection.recv()

    def _lost(self, fault: Fault) -> _Lost:
        return _Lost(fault, self._printed.take()[-_LOG_CHARACTERS:], self._board.read().variant)


def _end(process: "Popen[bytes]", folder: Path, owner: int) -> None:
    """Kill the process, its descendants and any orphan in its session, and remove its folder."""
    # A fork of the caller also runs this finalizer as it exits, but the caller still needs the
    # process.
    if os.getpid() != owner:
        return
    started = set[psutil.Process]()
    with suppress(psutil.Error):
        if process.poll() is None:
            started.update(psutil.Process(process.pid).children(recursive=True))
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != process.pid and os.getsid(pid) == process.pid:
                started.add(psutil.Process(pid))
    process.kill()
    for other in started:
        with suppress(psutil.Error):
            other.kill()
    process.wait()
    while any(map(_runs, started)):  # a live one could still write into the folder
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
