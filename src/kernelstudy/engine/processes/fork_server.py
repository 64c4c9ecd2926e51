"""Fork variants' processes for a worker that can no longer fork them itself.

CUDA and OpenMP both fail in the child of a process that has used them, so the worker forks this
server before it uses either. The server holds no seed and no expected result, so a variant cannot
find one in the memory that it inherits.
"""

import ctypes
import gc
import itertools
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NoReturn

import psutil

from kernelstudy.base.processes import be_expendable
from kernelstudy.engine.processes.server import preload
from kernelstudy.model.study import Study
from kernelstudy.variants.own_process.client import VariantProcess
from kernelstudy.variants.own_process.server import serve

_PR_SET_CHILD_SUBREAPER = 36


class ForkServer:
    """The worker's handle on the server. If it dies, calls raise EOFError or ConnectionError."""

    def __init__(self, others: Iterable[Connection]) -> None:
        """Fork the server. It closes the connections `others`, so no variant inherits them."""
        self._connection, theirs = Pipe()
        sys.stdout.flush()
        if not (pid := os.fork()):
            for connection in (self._connection, *others):
                connection.close()
            _serve(theirs)
        theirs.close()
        self._pid = pid

    def preload(self, study: Study) -> None:
        self._ask("preload", study)

    def fork(self, threads: int) -> VariantProcess:
        ours, theirs = Pipe()
        with theirs:
            self._connection.send(("fork", threads))
            send_handle(self._connection, theirs.fileno(), self._pid)
        return VariantProcess(self._connection.recv(), ours, wait=self._wait)

    def sweep(self, kept: set[int]) -> None:
        """Kill every process that variants have left behind, except those in `kept`."""
        self._ask("sweep", kept)

    def _wait(self, pid: int, options: int) -> tuple[int, int]:
        found: tuple[int, int] = self._ask("wait", pid, options)
        return found

    def _ask(self, *request: object) -> Any:
        self._connection.send(request)
        return self._connection.recv()


def _serve(worker: Connection) -> NoReturn:
    try:
        be_expendable()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # adopt orphans, for `_sweep` to kill
        gc.freeze()
        while True:
            match worker.recv():
                case "preload", study:
                    preload(study, itertools.product(study.cases, study.variants))
                    worker.send(None)
                case "fork", threads:
                    worker.send(_fork(worker, threads))
                case "wait", pid, options:
                    worker.send(os.waitpid(pid, options))
                case "sweep", kept:
                    _sweep(kept)
                    worker.send(None)
    finally:
        os._exit(0)


def _fork(worker: Connection, threads: int) -> int:
    with Connection(recv_handle(worker)) as connection:
        sys.stdout.flush()
        if not (pid := os.fork()):
            os.setpgid(0, 0)  # so that a variant which signals its group cannot hit this server
            worker.close()
            serve(connection, threads)
    return pid


def _sweep(kept: set[int]) -> None:
    """Kill all children but `kept`. This loops, since we adopt the children of those we kill."""
    while strays := {child.pid for child in psutil.Process().children()} - kept:
        for pid in strays:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
