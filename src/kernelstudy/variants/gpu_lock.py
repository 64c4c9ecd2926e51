"""The lock that a build holds while it uses the GPU, so that others' autotuning is accurate.

Only the engine opens the lock's file. It takes the lock on a variant's behalf, and so knows how
long the variant had to wait, which must not count against its time limit.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeAlias

from kernelstudy.base.locks import holding, machine_lock

Take: TypeAlias = Callable[[], AbstractContextManager[object]]


def default_file() -> Path:
    return machine_lock().with_suffix(".gpu")


_takers: list[Take] = [lambda: holding(default_file())]
# A process that waits for itself does so here, where its time limit still runs.
_in_this_process = threading.Lock()


@contextmanager
def holding_the_gpu() -> Iterator[None]:
    with _in_this_process, _takers[-1]():
        yield


@contextmanager
def taken_by(take: Take) -> Iterator[None]:
    """A context in which `holding_the_gpu` gets the lock from `take`."""
    _takers.append(take)
    try:
        yield
    finally:
        _takers.pop()
