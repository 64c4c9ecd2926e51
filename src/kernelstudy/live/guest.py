"""Run in the caller's process, and leave it as it was found."""

import gc
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from kernelstudy.devices import floating_point
from kernelstudy.devices.threads import Threads

_KEPT_BLOCK_BYTES = (32 << 20) - (1 << 16)  # just under the most for which that holds


class GuestThreads(Threads):
    """The caller's threads, cores and allocator are those on which variants are timed."""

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


@contextmanager
def as_guest(device: str) -> Iterator[GuestThreads]:
    """`device` is that of the arguments, with its number."""
    threads = GuestThreads()
    with ExitStack() as stack:
        stack.callback(threads.end)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            gpus = [torch.device(device)] if device.startswith("cuda") else []
            for gpu in gpus:
                stack.enter_context(torch.cuda.device(gpu))
            stack.enter_context(torch.random.fork_rng(gpus))
        if mx := sys.modules.get("mlx.core"):
            high, low = mx.random.state[0].tolist()  # a seed becomes the key of its two halves
            stack.callback(mx.random.seed, high << 32 | low)
        # Once glibc has freed a block, it serves all smaller ones from memory that it keeps.
        # Until then, who pays for fresh pages would depend on who ran before.
        np.empty(_KEPT_BLOCK_BYTES, np.uint8)
        yield threads
