"""Start and reach the preloader, which imports a study's libraries once for a whole command.

The preloader does its imports while Snakemake is starting, and ends with the command. It forks a
server for each stage, which is the process of one Snakemake job. A stage that cannot reach the
preloader, as on a cluster, starts a server of its own.
"""

import os
import pickle
import secrets
import signal
import socket
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from kernelstudy.base.processes import kill_group
from kernelstudy.engine.processes.environment import worker_environment
from kernelstudy.engine.processes.spawn import start_module
from kernelstudy.model.study import Study

_VARIABLE = "KERNELSTUDY_PRELOADER"
_CREDENTIALS = struct.Struct("iII")  # process, user and group
_POLL_S, _GONE_S = 0.5, 0.01


@contextmanager
def started(
    study: Study, environment: Mapping[str, str], folder: Path, log: Path
) -> Iterator[dict[str, str]]:
    """Start the preloader, and yield the environment variable by which stages find it."""
    name = f"kernelstudy-{secrets.token_hex(16)}"
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        tempfile.TemporaryFile() as given,
        log.open("ab") as output,
    ):
        listener.bind(f"\0{name}")  # abstract, so a killed command leaves no socket file
        listener.listen()
        pickle.dump(study, given)
        given.seek(0)
        process = start_module(
            "kernelstudy.engine.processes.preloader",
            listener.fileno(),
            str(os.getpid()),
            environment=worker_environment(study, environment),
            folder=folder,
            output=output.fileno(),
            stdin=given,
        )
    try:
        yield {_VARIABLE: f"{os.getpid()} {name}"}
    finally:
        kill_group(process.pid)
        process.wait()


def is_own_user(peer: socket.socket) -> bool:
    """Whether the peer runs as this user. An abstract socket has no file permissions."""
    answer = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(answer)[1] == os.geteuid())


class ForkedServer:
    """Gives `Popen`'s `poll` and `wait` for a server that is the preloader's child, not ours."""

    def __init__(self, connection: Connection, pid: int) -> None:
        self.connection, self.pid, self._process = connection, pid, psutil.Process(pid)

    def poll(self) -> int | None:
        """Return None while the server runs, and -SIGKILL after that.

        Only its parent can read the real status, but a server in use ends only by a signal.
        """
        with suppress(psutil.Error):
            if self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return None
        return -signal.SIGKILL

    def wait(self) -> int:
        while (status := self.poll()) is None:
            time.sleep(_GONE_S)
        return status


def forked_server(output: int, abandoned: Callable[[], bool]) -> ForkedServer | None:
    """Get a server from the preloader, once that has finished its imports.

    Returns None unless this process descends from the `kernelstudy` command. A cluster's job does
    not, and workers forked by the preloader would run outside that job's allocation.
    """
    command, _, name = os.environ.get(_VARIABLE, "").partition(" ")
    if command not in (str(parent.pid) for parent in psutil.Process().parents()):
        return None
    with suppress(EOFError, ConnectionError, psutil.Error), socket.socket(socket.AF_UNIX) as peer:
        peer.connect(f"\0{name}")
        if is_own_user(peer):
            connection = Connection(peer.detach())
            send_handle(connection, output, 0)  # only Windows needs the peer's process id
            while not connection.poll(_POLL_S):
                if abandoned():
                    raise KeyboardInterrupt
            return ForkedServer(connection, connection.recv())
    return None
