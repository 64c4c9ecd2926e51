"""The preloader: it imports a study's libraries once, and forks a server for each stage.

A stage is the process of one Snakemake job, and its server (`server.py`) forks its workers. The
arguments are a listening socket's descriptor and the `kernelstudy` command's process id.
"""

import itertools
import os
import pickle
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.base.processes import be_expendable, can_fork
from kernelstudy.engine.processes import server
from kernelstudy.engine.processes.preloader_client import is_own_user
from kernelstudy.model.study import Study


def main(listener: socket.socket, study: Study, command: int) -> None:
    be_expendable()
    # Stop if the command died before `be_expendable` arranged for this process to die with it.
    if os.getppid() != command:
        return
    with holding(machine_lock(), shared=True):  # wait while another study is timing
        server.preload(study, itertools.product(study.cases, study.variants))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended servers leave no zombies
    while can_fork():
        with listener.accept()[0] as peer:
            sys.stdout.flush()
            if is_own_user(peer) and not os.fork():
                listener.close()
                _become_a_server(Connection(peer.detach()))


def _become_a_server(stage: Connection) -> NoReturn:
    try:
        os.setsid()
        be_expendable()  # do this first, or the server could outlive a killed preloader
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with suppress(EOFError, ConnectionError):
            with open(recv_handle(stage), "wb") as output:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
            stage.send(os.getpid())
            server.serve(stage)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    descriptor, parent = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    given = pickle.load(sys.stdin.buffer)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    main(socket.socket(fileno=descriptor), given, parent)
