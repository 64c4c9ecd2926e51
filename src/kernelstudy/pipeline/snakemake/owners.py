"""Let a Snakemake job's process (a *stage*) notice that its command has died or been replaced.

A stage's *owners* are the processes that started it, such as `kernelstudy run` and Snakemake.
"""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import psutil

from kernelstudy.base.files import write_bytes
from kernelstudy.base.locks import holding
from kernelstudy.pipeline.job import WorkFolder

_VARIABLE = "KERNELSTUDY_OWNERS"


def claimed(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment`, with this process added to the owners in $KERNELSTUDY_OWNERS.

    A stage on this host stops once any of its owners is gone.
    """
    owners = [*environment.get(_VARIABLE, "").split(), _this_process()]
    return {**environment, _VARIABLE: " ".join(owners)}


def abandoned() -> bool:
    owners = (owner.rpartition(":") for owner in os.environ.get(_VARIABLE, "").split())
    try:
        states = [
            psutil.Process(int(pid)).status()
            for host, _, pid in owners
            if host == socket.gethostname()
        ]
    except psutil.NoSuchProcess:
        return True
    return psutil.STATUS_ZOMBIE in states


def take_over(job: WorkFolder, on_wait: Callable[[], object]) -> None:
    """Wait for an earlier command's stages to end, and make this process the run's owner.

    Any earlier stage that is still in a cluster's queue then exits as soon as it starts.
    """
    with holding(job.stages_lock, on_wait=on_wait):
        write_bytes(job.owner_file, _this_process().encode())


@contextmanager
def at_work(job: WorkFolder) -> Iterator[None]:
    """Hold the shared lock while a stage works, so that a command can wait for all stages to end.

    Raises KeyboardInterrupt if the stage's command has died, or another command has taken over.
    """
    with holding(job.stages_lock, shared=True):
        if abandoned() or job.owner_file.read_text() not in os.environ.get(_VARIABLE, "").split():
            raise KeyboardInterrupt
        yield


def _this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
