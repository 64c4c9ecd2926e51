"""Who may use the machine, and each of its GPUs, while a time is taken."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.registry import DEVICES


def lock_of(device: str) -> Path:
    """A GPU's own, by its UUID, since its number depends on who asks. Otherwise the machine's."""
    lock, unit = machine_lock(), DEVICES[device].unit()
    return lock.with_name(f"{lock.name}.{unit}") if unit else lock


@contextmanager
def holding_device(
    device: str, alone: bool, on_wait: Callable[[], object] = lambda: None
) -> Iterator[int]:
    """Work on a GPU shares the machine, so only a timing on its CPU keeps all GPUs waiting."""
    own = lock_of(device)
    with holding(own, shared=not alone, on_wait=on_wait) as descriptor:
        if own == machine_lock():
            yield descriptor
        else:
            with holding(machine_lock(), shared=True, on_wait=on_wait):
                yield descriptor
