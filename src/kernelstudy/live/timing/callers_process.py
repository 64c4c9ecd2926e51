"""Run in the caller's process, and leave it as it was found."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kernelstudy.devices import allocator, floating_point
from kernelstudy.devices.threads import Threads
from kernelstudy.live.timing import gpu_memory, settings

_FROZEN_BY_PYTHON = 1000  # Python 3.12 freezes a few hundred objects by itself


class CallersThreads(Threads):
    """Times variants with the caller's own threads and cores, and changes neither."""

    def __init__(self) -> None:
        super().__init__(0)
        self._collects, self._mode = gc.isenabled(), floating_point.current()

    def begin(self, count: int, core: int | None) -> None:
        if core is not None:
            gc.disable()

    def end(self) -> bool:
        """Restore the GC and the floating-point mode, and report that no stray thread is running.

        A notebook's own threads may run at any time, so no variant is blamed for one.
        """
        if self._collects:
            gc.enable()
        floating_point.restore(self._mode)
        return True

    def pin(self, core: int | None) -> None:
        """Pin nothing: a thread pool started from a pinned thread would stay pinned for good."""


@dataclass(frozen=True)
class Caller:
    """The caller's process, as it was found."""

    threads: CallersThreads
    settings: settings.Settings


@contextmanager
def _collected() -> Iterator[None]:
    """Collect `bench`'s garbage on exit, since freeing it later would alter the caller's malloc.

    glibc raises its mmap threshold when a large block is freed. The caller's objects are kept out
    of the collection with `gc.freeze`, since scanning torch's objects takes tenths of a second.
    """
    # If the caller has frozen objects of its own, our `unfreeze` would undo that, so freeze
    # nothing.
    may_freeze = gc.get_freeze_count() < _FROZEN_BY_PYTHON
    if may_freeze:
        gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        if may_freeze:
            gc.unfreeze()


@contextmanager
def left_as_found(device: str) -> Iterator[Caller]:
    """Restore the caller's settings on exit. `device` holds the arguments, and may be "cuda:1"."""
    caller = Caller(CallersThreads(), settings.current())
    with ExitStack() as stack:
        stack.enter_context(settings.applied(caller.settings))
        stack.enter_context(allocator.off_the_heap())
        if device.startswith("cuda") and (torch := sys.modules.get("torch")):
            stack.enter_context(torch.cuda.device(torch.device(device)))
            stack.enter_context(gpu_memory.peak_kept())
        stack.enter_context(_collected())
        stack.callback(caller.threads.end)
        yield caller
