"""Let a stage notice that the command which asked for it was killed."""

import os
import socket
from collections.abc import Mapping

import psutil

_VARIABLE = "KERNELSTUDY_OWNERS"


def claimed(environment: Mapping[str, str]) -> dict[str, str]:
    """Stages started with this environment, on this host, stop when this process is gone."""
    owners = [*environment.get(_VARIABLE, "").split(), f"{socket.gethostname()}:{os.getpid()}"]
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
