"""Make single calls for a fixed time, to find *stalls*: rare slow calls that a round may miss."""

import statistics
import time
from collections.abc import Iterator

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.records import Outcome
from kernelstudy.variants.sampler import Sampler

_LONE_SAMPLES, _MOST_LONE_S = 400, 0.4
_STALL_US, _STALL_FACTOR = 5000, 10  # a stall takes over 5 ms, and over 10 times the median call
_WAITING_FACTOR = 2


def lone_calls(
    outcome: Outcome, sampler: Sampler, buffers: Buffers, sample_ms: float
) -> Iterator[None]:
    """Yield after each call, so that its result can be checked. Then set `outcome.stall_us`."""
    length_s, times_us = min(_MOST_LONE_S, _LONE_SAMPLES * sample_ms / 1000), list[float]()
    deadline = time.monotonic() + length_s
    while not times_us or _goes_on(times_us, deadline, length_s):
        buffers.poison()
        times_us.append(sampler.sample(1))
        yield
    outcome.stall_us = _stall_us(times_us)


def _goes_on(times_us: list[float], deadline: float, length_s: float) -> bool:
    """Whether to call again: until the deadline, or longer to see if a lone stall recurs."""
    late_s = time.monotonic() - deadline
    return late_s < 0 or (late_s < _WAITING_FACTOR * length_s and len(_stalls_us(times_us)) == 1)


def _stalls_us(times_us: list[float]) -> list[float]:
    least_us = max(_STALL_US, _STALL_FACTOR * statistics.median(times_us or [0]))
    return [time_us for time_us in times_us if time_us > least_us]


def _stall_us(times_us: list[float]) -> float:
    """The time lost to stalls, divided by the number of all calls.

    It is zero for a single stall, which the machine may have caused.
    """
    stalls_us = _stalls_us(times_us)
    return float(f"{sum(stalls_us) / len(times_us):.6g}") if len(stalls_us) > 1 else 0.0
