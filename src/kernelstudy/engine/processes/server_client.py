"""Start workers through a server that has imported the libraries, and learn how each ends."""

import os
import subprocess
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from typing import TypeAlias

import psutil

from kernelstudy.base.processes import kill_group
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.environment import worker_environment
from kernelstudy.engine.processes.preloader_client import ForkedServer
from kernelstudy.engine.processes.spawn import start_module

POLL_S = 0.5
Process: TypeAlias = "subprocess.Popen[bytes] | ForkedServer"


class Server:
    """The handle of a server, which runs one worker at a time. Dropping the handle kills it."""

    def __init__(self, connection: Connection, process: Process) -> None:
        self._connection, self._process = connection, process
        weakref.finalize(self, _end, process)
        self.worker = self._process.pid
        self._status: int | None = None

    @property
    def is_up(self) -> bool:
        return self._process.poll() is None

    def cpu_s(self) -> float:
        """The server's own CPU time, or 0 once it has ended.

        Workers are not included: each reports its own CPU time in its replies.
        """
        with suppress(psutil.Error):
            if self.is_up:
                return float(sum(psutil.Process(self._process.pid).cpu_times()[:2]))
        return 0.0

    def start_worker(
        self, request: Request, descriptors: Sequence[int], abandoned: Callable[[], bool]
    ) -> None:
        """Ask the server for a worker. If the server has died, `status` says how it ended."""
        self.worker, self._status = self._process.pid, None
        with suppress(EOFError, ConnectionError):
            self._connection.send((request, len(descriptors)))
            for descriptor in descriptors:
                send_handle(self._connection, descriptor, self._process.pid)
            while not self._connection.poll(POLL_S):
                if abandoned():
                    raise KeyboardInterrupt
            self.worker = self._connection.recv()

    def status(self, wait: bool = False) -> int | None:
        """The worker's exit status, once it has one."""
        if self._status is None and self.worker == self._process.pid:
            self._status = self._process.wait() if wait else self._process.poll()
        elif self._status is None and self._connection.poll(None if wait else 0):
            try:
                self._status = self._connection.recv()
            except (EOFError, ConnectionError):
                self._status = self._process.wait()
        return self._status

    def stop_worker(self) -> None:
        """Kill the worker's whole process group, and wait for it."""
        kill_group(self.worker)
        self.status(wait=True)


def fresh_server(request: Request, output: int) -> Server:
    connection, theirs = Pipe()
    with theirs:
        process = start_module(
            "kernelstudy.engine.processes.server",
            theirs.fileno(),
            environment=worker_environment(request.study, os.environ),
            folder=request.workspace.builds,
            output=output,
        )
    return Server(connection, process)


def _end(server: Process) -> None:
    if server.poll() is None:
        kill_group(server.pid)
    server.wait()
