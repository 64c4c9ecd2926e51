"""Measure how much other processes and the hypervisor disturb the machine during a round."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from kernelstudy.model.records import Conditions


class ConditionsMeter:
    def __init__(self, workers_cpu_s: Callable[[], float] = lambda: 0.0) -> None:
        """Start measuring. `workers_cpu_s` returns the CPU time of our own workers so far."""
        self._workers_cpu_s = workers_cpu_s
        self._start = self._reading()

    def _reading(self) -> tuple[float, float, float, float]:
        """Read four clocks, in seconds: wall time, all CPU time, our CPU time, and steal time."""
        system = psutil.cpu_times()
        busy, own = system.user + system.nice + system.system, time.process_time()
        return time.monotonic(), busy, own + self._workers_cpu_s(), getattr(system, "steal", 0.0)

    def finish(self) -> Conditions:
        wall, busy, own, steal = (b - a for a, b in zip(self._start, self._reading(), strict=True))
        try:
            mhz = round(clock.current) if (clock := psutil.cpu_freq()) else None
        except (AttributeError, OSError, RuntimeError, SystemError):  # not every system reports it
            mhz = None
        return Conditions(
            load=round(os.getloadavg()[0], 2),
            others_busy=round(max(0.0, busy - own) / wall, 3),
            steal=round(steal / wall / (os.cpu_count() or 1), 4),
            cpu_mhz=mhz,
        )


def own_cpu_s() -> float:
    """The CPU time of this process and all its descendants."""
    total_s = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total_s += sum(child.cpu_times()[:4])
    return total_s
