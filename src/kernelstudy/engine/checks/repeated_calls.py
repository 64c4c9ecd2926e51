"""What shows only when a call is repeated: a rare wrong answer, or a stall."""

import statistics
import time
from dataclasses import replace

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks.whole_results import judge_whole
from kernelstudy.engine.trial import Trial
from kernelstudy.model.arrays import is_identical
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.variants.sampler import Sampler

_LONE_SAMPLES, _MOST_LONE_S = 400, 0.4
_STALL_US, _STALL_FACTOR = 5000, 10  # longer than a scheduler's slice, and than other calls
_WAITING_FACTOR = 2


def check_lone_calls(
    trial: Trial, oracle: Oracle, outcome: Outcome, sampler: Sampler, buffers: Buffers
) -> None:
    """For a fixed time. An answer meets the oracle unless it has the last right one's bits."""
    length_s = min(_MOST_LONE_S, _LONE_SAMPLES * trial.protocol.sample_ms / 1000)
    right: list[Array] = []
    times_us: list[float] = []
    trial.shrink()
    with trial.attend(outcome, doing="running again and again", slow=True):
        deadline = time.monotonic() + length_s
        while outcome.live and (not times_us or _goes_on(times_us, deadline, length_s)):
            buffers.poison()
            times_us.append(sampler.sample(1))
            outcome.lone_calls += 1
            right = _judged(trial, oracle, outcome, trial.read(sampler), right)
        trial.release(outcome, sampler, buffers)
    outcome.stall_us = _stall_us(times_us)


def _goes_on(times_us: list[float], deadline: float, length_s: float) -> bool:
    """After a single stall, it waits a while longer for a second."""
    late_s = time.monotonic() - deadline
    return late_s < 0 or (late_s < _WAITING_FACTOR * length_s and len(_stalls_us(times_us)) == 1)


def _stalls_us(times_us: list[float]) -> list[float]:
    least_us = max(_STALL_US, _STALL_FACTOR * statistics.median(times_us or [0]))
    return [time_us for time_us in times_us if time_us > least_us]


def _stall_us(times_us: list[float]) -> float:
    """A round may be too short to meet a stall at all. A single one may be the machine's."""
    stalls_us = _stalls_us(times_us)
    return float(f"{sum(stalls_us) / len(times_us):.6g}") if len(stalls_us) > 1 else 0.0


def _judged(
    trial: Trial, oracle: Oracle, outcome: Outcome, results: list[Array], right: list[Array]
) -> list[Array]:
    if right and all(map(is_identical, results, right)):
        return right
    judge_whole(trial, oracle, [(outcome, results)])
    if outcome.fault and outcome.lone_calls > 1:
        message = f"{outcome.fault.message} in call {outcome.lone_calls:,} on the same inputs"
        outcome.fault = replace(outcome.fault, message=message)
    return results
