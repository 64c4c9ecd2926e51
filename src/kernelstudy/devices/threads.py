"""Give each variant its threads, count those that it used, and wait until they are idle."""

import ctypes
import gc
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from time import perf_counter_ns  # bound at import, before any variant can replace it
from typing import Protocol

from threadpoolctl import ThreadpoolController

from kernelstudy.devices import floating_point

SETTLE_LIMIT_S = 2.0
_TASKS = Path("/proc/self/task")
_PORTABLE_WINDOW_S = 0.0003


class Turns(Protocol):
    """Controls the threads while one variant runs (its turn), in this process or in its own."""

    def begin(self, count: int, core: int | None) -> None:
        """Give the variant `count` threads. For timing, also pin its main thread to `core`."""

    def end(self) -> bool:
        """Wait for other threads to go idle, and reset the floating-point mode.

        Return False if the wait timed out.
        """

    def watch(self) -> None: ...

    def usage(self) -> tuple[int, float]:
        """Return (threads used, mean number of busy cores) since `watch` was called.

        A thread counts if its CPU time is at least 1/8 of the busiest thread's.
        """

    def forget_pools(self) -> None: ...


class Threads:
    def __init__(self, count: int) -> None:
        """`count` is the number of threads with which the environment starts every pool."""
        self._initial = self._granted = count
        self._pools: ThreadpoolController | None = None
        self._main = threading.get_native_id()
        self._cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        self._watched: tuple[dict[int, int], int] = {}, 0

    def timing_core(self) -> int:
        """The core for all timed calls, so that no variant has a better one than another.

        With several threads it is the first core, since OpenMP binds its workers to the others.
        """
        if self._initial > 1 or not self._cores:
            return min(self._cores, default=0)
        return int(ctypes.CDLL(None).sched_getcpu())

    def begin(self, count: int, core: int | None) -> None:
        self._grant(count)
        self.pin(core)
        if core is not None:
            gc.disable()

    def end(self) -> bool:
        self.pin(None)
        gc.enable()
        settled = self._settle()
        floating_point.restore()
        return settled

    def pin(self, core: int | None) -> None:
        """Pin this thread to `core`, or unpin it for None.

        Pin only while timing, since any thread that this one starts inherits the pinning.
        """
        if self._cores:
            os.sched_setaffinity(0, self._cores if core is None else {core})

    def forget_pools(self) -> None:
        """Look for thread pools again, since a newly loaded variant may have created one."""
        self._pools = None
        self._granted = self._initial if self._granted == self._initial else 0

    def _grant(self, count: int) -> None:
        if count != self._granted:
            self._pools = self._pools or ThreadpoolController()
            self._pools.limit(limits=count)
        torch = sys.modules.get("torch")
        if torch and (count != self._granted or torch.get_num_threads() != count):
            torch.set_num_threads(count)
        self._granted = count

    def watch(self) -> None:
        self._watched = self._clocks(), perf_counter_ns()

    def usage(self) -> tuple[int, float]:
        before, start_ns = self._watched
        after, wall_ns = self._clocks(), perf_counter_ns() - start_ns
        spent = [clock - before.get(thread, 0) for thread, clock in after.items()]
        busy = sum(spent) / wall_ns
        used = sum(ns >= max(spent) / 8 for ns in spent) if len(spent) > 1 else round(busy)
        return max(1, used), round(busy, 2)

    def _settle(self) -> bool:
        """Wait until the other threads are idle. Return False if one still runs after 2 s."""
        deadline = time.monotonic() + SETTLE_LIMIT_S
        while self._others_run():
            if time.monotonic() > deadline:
                return False
            os.sched_yield()
        return True

    def _others_run(self) -> bool:
        if not _TASKS.exists():
            before = time.process_time() - time.thread_time()
            time.sleep(_PORTABLE_WINDOW_S)
            return time.process_time() - time.thread_time() - before > _PORTABLE_WINDOW_S / 4
        # Read each thread's state, not its CPU time, which misses a thread that waits for a core.
        for thread in set(os.listdir(_TASKS)) - {str(self._main)}:
            with suppress(OSError), open(f"{_TASKS}/{thread}/stat", "rb", buffering=0) as stat:
                if stat.read(128).rpartition(b") ")[2][:1] == b"R":
                    return True
        return False

    def _clocks(self) -> dict[int, int]:
        """Each thread's CPU time. Only Linux gives it by thread; elsewhere, the total."""
        if not _TASKS.exists():
            return {self._main: time.process_time_ns()}
        clocks = {}
        for thread in map(int, os.listdir(_TASKS)):
            with suppress(OSError):  # the thread has just ended
                clocks[thread] = time.clock_gettime_ns((~thread << 3) | 6)  # the thread's clock id
        return clocks
