"""Run in the caller's process, and leave it as it was found."""

import gc
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from kernelstudy.devices import allocator, floating_point
from kernelstudy.devices.threads import Threads
from kernelstudy.live import settings
from kernelstudy.live.variant_turns import copies_of, replaced, tensors_of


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
def as_guest(device: str, functions: Iterable[object]) -> Iterator[Caller]:
    """`device` is that of the arguments, with its number. `functions` are all that get called."""
    caller = Caller(GuestThreads(), settings.current())
    with ExitStack() as stack:
        stack.enter_context(settings.applied(caller.settings))
        stack.enter_context(allocator.off_the_heap())
        stack.callback(gc.collect)  # malloc would learn from a block of ours that is freed later
        # Such as a batch norm's running statistics, which each call moves.
        buffers = [tensor for function in functions for tensor in tensors_of(function)]
        stack.enter_context(replaced(buffers, copies_of(buffers)))
        stack.callback(caller.threads.end)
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
        yield caller
