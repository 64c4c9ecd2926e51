"""Let a Snakemake job's process (a *stage*) notice that its command has died or been replaced."""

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
    """Add this process to the owners that `environment` lists.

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
    """Wrap a stage's work. Refuse to start if its command died, or another has taken over."""
    with holding(job.stages_lock, shared=True):
        if abandoned() or job.owner_file.read_text() not in os.environ.get(_VARIABLE, "").split():
            raise KeyboardInterrupt
        yield


def _this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
