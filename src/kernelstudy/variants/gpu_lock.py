"""The lock that a build holds while it uses the GPU, so that others' autotuning is accurate.

Only the engine opens the lock's file. It takes the lock on a variant's behalf, and so knows how
long the variant had to wait, which must not count against its time limit.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import Enum
from pathlib import Path
from typing import TypeAlias

from kernelstudy.base.locks import holding, machine_lock

Take: TypeAlias = Callable[[bool], AbstractContextManager[object]]  # its argument is `alone`


class Loan(Enum):
    """What a variant's process sends to the engine, to get the lock or to give it back."""

    ALONE, SHARED, OVER = range(3)


def default_file() -> Path:
    return machine_lock().with_suffix(".gpu")


_takers: list[Take] = [lambda alone: holding(default_file(), shared=not alone)]
# Taken before the file's lock. A process that asks for the lock twice therefore blocks here, where
# its time limit is not paused.
_in_this_process = threading.Lock()


@contextmanager
def holding_the_gpu(alone: bool) -> Iterator[None]:
    """Hold the lock: exclusively (`alone`) to time something, or shared to do other GPU work."""
    with _in_this_process, _takers[-1](alone):
        yield


@contextmanager
def taken_by(take: Take) -> Iterator[None]:
    """A context in which `holding_the_gpu` gets the lock from `take`."""
    _takers.append(take)
    try:
        yield
    finally:
        _takers.pop()
