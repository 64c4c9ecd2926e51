"""How many calls each variant makes in a sample. The pilot fixes that for all rounds."""

import statistics
import time
from collections.abc import Mapping

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.timing import confirm_clock, per_call, prepares_calls
from kernelstudy.engine.trial import Trial
from kernelstudy.method import schedule
from kernelstudy.model.records import Outcome
from kernelstudy.model.study import Protocol
from kernelstudy.variants.sampling import Sampler

_STEPS, _SAMPLES, _TURNS = 3, 3, 7
_PREPARING_FACTOR = 4  # of a sample's length, that preparing its calls may take


def fix_calls(trial: Trial, samplers: Mapping[str, Sampler], buffers: Buffers) -> None:
    limits = {o.variant: _estimate(trial, o, samplers[o.variant], buffers) for o in trial.live()}
    short = [outcome for outcome in trial.live() if not schedule.is_long(outcome.times_us[-1])]
    turns = [
        {o.variant: _visit(trial, o, samplers[o.variant], buffers) for o in short}
        for _ in range(_TURNS if short else 0)
    ]
    times_us = {o.variant: o.times_us[-1] for o in trial.live()} | schedule.paired_times(turns)
    calls = schedule.shared_calls(trial.protocol, times_us)
    for outcome in trial.live():
        outcome.calls = min(calls[outcome.variant], limits[outcome.variant])
        outcome.times_us = [per_call(times_us[outcome.variant], 1)]


def _estimate(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> int:
    """Returns the most calls that it may make in a sample."""
    with trial.attend(outcome, slow=True, timed=True):
        confirm_clock(trial, outcome, sampler, buffers.max_calls)
    with trial.attend(outcome, timed=True):
        max_calls = buffers.max_calls
        if prepares_calls(trial, outcome):
            max_calls = min(max_calls, _affordable_calls(sampler, trial.protocol))
        call_us = _call_time(sampler, trial.protocol, max_calls)
        outcome.calls = schedule.calls_for(trial.protocol, call_us, max_calls)
        outcome.times_us = [call_us]
        trial.inspect(outcome, buffers)
    return max_calls


def _visit(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> float:
    with trial.attend(outcome, timed=True):
        sampler.sample(1)
        call_us = per_call(sampler.sample(outcome.calls), outcome.calls)
        trial.inspect(outcome, buffers)
    return call_us


def _affordable_calls(sampler: Sampler, protocol: Protocol) -> int:
    """A call that updates one row of a large cache is far shorter than putting the cache back."""
    unclaimed_us = []
    for _ in range(_SAMPLES):
        start_ns = time.perf_counter_ns()
        claimed_us = sampler.sample(1)
        unclaimed_us.append((time.perf_counter_ns() - start_ns) / 1000 - claimed_us)
        if schedule.is_long(claimed_us):
            break
    return max(1, int(_PREPARING_FACTOR * protocol.sample_ms * 1000 / max(1, min(unclaimed_us))))


def _call_time(sampler: Sampler, protocol: Protocol, max_calls: int) -> float:
    """A lone call is mostly the timer's own cost, so approach a whole sample in steps."""
    calls = 1
    for _ in range(_STEPS):
        call_us = per_call(sampler.sample(calls), calls)
        if schedule.is_long(call_us / _SAMPLES):
            return per_call(sampler.sample(1), 1)
        call_us = statistics.median(per_call(sampler.sample(calls), calls) for _ in range(_SAMPLES))
        previous, calls = calls, schedule.calls_for(protocol, call_us, max_calls)
        if calls == previous:
            break
    return call_us
