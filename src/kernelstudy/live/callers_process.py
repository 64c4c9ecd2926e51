"""Run in the caller's process, and leave it as it was found."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kernelstudy.devices import allocator, floating_point
from kernelstudy.devices.threads import Threads
from kernelstudy.live import gpu_memory, settings

_FROZEN_BY_PYTHON = 1000  # objects; 3.12 freezes a few hundred by itself


class GuestThreads(Threads):
    """The caller's threads and cores are those on which variants are timed."""

    def __init__(self) -> None:
        super().__init__(0)
        self._collects, self._mode = gc.isenabled(), floating_point.current()

    def begin(self, count: int, core: int | None) -> None:
        if core is not None:
            gc.disable()

    def end(self) -> bool:
        """A notebook's own threads may run at any time, so no variant is blamed for one."""
        if self._collects:
            gc.enable()
        floating_point.restore(self._mode)
        return True

    def pin(self, core: int | None) -> None:
        """A pool that starts while its caller is pinned would stay so."""


@dataclass(frozen=True)
class Caller:
    """The caller's process, as it was found."""

    threads: GuestThreads
    settings: settings.Settings


@contextmanager
def _collected() -> Iterator[None]:
    """malloc would learn from a block of ours that is freed later.

    The caller's objects are set aside, since walking those of torch takes tenths of a second.
    """
    may_freeze = gc.get_freeze_count() < _FROZEN_BY_PYTHON  # or thawing would undo the caller's
    if may_freeze:
        gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        if may_freeze:
            gc.unfreeze()


@contextmanager
def as_guest(device: str) -> Iterator[Caller]:
    """`device` is that of the arguments, with its number."""
    caller = Caller(GuestThreads(), settings.current())
    with ExitStack() as stack:
        stack.enter_context(settings.applied(caller.settings))
        stack.enter_context(allocator.off_the_heap())
        if device.startswith("cuda") and (torch := sys.modules.get("torch")):
            stack.enter_context(torch.cuda.device(torch.device(device)))
            stack.enter_context(gpu_memory.peak_kept())
        stack.enter_context(_collected())
        stack.callback(caller.threads.end)
        yield caller
