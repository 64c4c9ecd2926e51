"""Locks that keep other work off the machine, or off one GPU, while it is timed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.registry import DEVICES


def lock_of(device: str) -> Path:
    """The device's lock file: the machine's, or for a GPU one that is named by its UUID.

    A GPU's index would not do, since it can differ between processes.
    """
    lock, unit = machine_lock(), DEVICES[device].unit()
    return lock.with_name(f"{lock.name}.{unit}") if unit else lock


@contextmanager
def holding_device(
    device: str, alone: bool, on_wait: Callable[[], object] = lambda: None
) -> Iterator[int]:
    """Hold the device's lock: exclusively if `alone`, and otherwise shared.

    For a GPU, also hold the machine's lock, shared. So work on one GPU does not wait for another,
    but a timing on the CPU waits for them all.
    """
    own = lock_of(device)
    with holding(own, shared=not alone, on_wait=on_wait) as descriptor:
        if own == machine_lock():
            yield descriptor
        else:
            with holding(machine_lock(), shared=True, on_wait=on_wait):
                yield descriptor
