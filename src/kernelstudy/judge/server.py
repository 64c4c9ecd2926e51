"""The process that a `Judge` starts: python -m kernelstudy.judge.server SOCKET PARENT.

The caller's own process runs none of the problem's code, never forks, and starts no CUDA.
"""

import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from kernelstudy.base.errors import InputError, KernelstudyError, MissingError, as_error
from kernelstudy.base.processes import can_fork
from kernelstudy.devices.registry import DEVICES
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.fork_server import ForkServer
from kernelstudy.engine.processes.resident import Resident
from kernelstudy.judge.candidates import INDUCTOR, THREADS, default_device
from kernelstudy.judge.messages import BOARD, Answer, TimeAll
from kernelstudy.judge.run_session import RunSession
from kernelstudy.judge.session import Session
from kernelstudy.variants.failures import is_full_disk, is_out_of_memory

_POLL_S = 0.5


def serve(judge: Connection, parent: int, folder: Path) -> None:
    setting = judge.recv()
    asked = replace(setting.asked, device=setting.asked.device or default_device())
    threads, setting = Threads(THREADS), replace(setting, asked=asked)
    if asked.device in DEVICES:
        DEVICES[asked.device].start()
    with suppress(ImportError):  # a missing torch is reported when the problem is read
        import_module("torch")
    forks = ForkServer([judge]) if can_fork() else None
    # Start this thread only after the fork server, since a process with threads cannot fork safely.
    _leave_when_abandoned(parent, folder)
    with (folder / BOARD).open("r+b") as file:
        board = ActivityBoard(file.fileno())
    host = Resident(board, threads, forks, [INDUCTOR])
    kind = RunSession if setting.snapshot else Session
    if isinstance(session := _tried(partial(kind, setting, folder, host)), Exception):
        return judge.send(session)
    assert isinstance(session, Session)
    judge.send(session.ready)
    while True:
        question = judge.recv()
        if isinstance(session, RunSession) and isinstance(question, TimeAll):
            judge.send(_tried(partial(session.measure, question, judge.send)))
            continue
        answer = _tried(partial(session.answer, question))
        session.rest()  # kill the candidate's processes before its caller gets the answer
        if isinstance(answer, Answer):
            answer = replace(answer, is_last=session.is_spent)
        judge.send(answer)


def _tried(step: Callable[[], object]) -> object:
    try:
        return step()
    except ConnectionError:  # the fork server is gone, so this process must be replaced
        raise
    except (KernelstudyError, OSError, MemoryError) as error:
        found = as_error(error)
        # An InputError would blame the problem or the candidate for the machine's fault.
        if isinstance(found, InputError) and (is_full_disk(error) or is_out_of_memory(error)):
            return MissingError(str(found))
        return found
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return MissingError(f"the judge itself ran out of memory: {str(error).splitlines()[0]}")


def _leave_when_abandoned(parent: int, folder: Path) -> None:
    """Start a thread that makes this process clean up and exit once the caller has died.

    PR_SET_PDEATHSIG would not do: it also fires when only the thread that started us ends.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_S)
        signal.pthread_kill(main, signal.SIGHUP)

    # The main thread cleans up, so that it starts no process and writes no file meanwhile.
    main = threading.get_ident()
    signal.signal(signal.SIGHUP, lambda *_: _leave(folder))
    threading.Thread(target=watch, daemon=True).start()


def _leave(folder: Path) -> NoReturn:
    """Kill all descendants, remove the folder and exit, since a dead caller cannot clean up."""
    for child in psutil.Process().children(recursive=True)[::-1]:
        with suppress(psutil.Error):
            child.kill()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    descriptor, caller = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    own_folder = Path.cwd().parent
    try:
        serve(Connection(descriptor), caller, own_folder)
    except BaseException:
        traceback.print_exc()
    finally:
        _leave(own_folder)
