"""How disturbed the machine is while a round runs."""

import os
import time

import psutil

from kernelstudy.model.records import Conditions


class ConditionsMeter:
    def __init__(self) -> None:
        self._start = _reading()

    def finish(self) -> Conditions:
        wall, busy, own, steal = (b - a for a, b in zip(self._start, _reading(), strict=True))
        try:
            mhz = round(clock.current) if (clock := psutil.cpu_freq()) else None
        except (AttributeError, OSError, RuntimeError, SystemError):  # not every system tells
            mhz = None
        return Conditions(
            load=round(os.getloadavg()[0], 2),
            others_busy=round(max(0.0, busy - own) / wall, 3),
            steal=round(steal / wall / (os.cpu_count() or 1), 4),
            cpu_mhz=mhz,
        )


def _reading() -> tuple[float, float, float, float]:
    """Seconds: on the wall, of all processes, of this one and its ended workers, and stolen."""
    system = psutil.cpu_times()
    busy = system.user + system.nice + system.system
    return time.monotonic(), busy, sum(os.times()[:4]), getattr(system, "steal", 0.0)
