"""Choose how many calls each variant makes in one timed sample. All rounds use that number."""

import statistics
import time
from collections.abc import Mapping
from typing import TypeAlias

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.timing.rounds import confirm_clock, per_call, prepares_calls
from kernelstudy.engine.trial import Trial
from kernelstudy.method import schedule
from kernelstudy.model.records import Outcome
from kernelstudy.model.study import Protocol
from kernelstudy.variants.sampler import Sampler

_STEPS, _SAMPLES, _TURNS = 3, 3, 7
# Untimed work between a sample's calls, such as restoring inputs, may take 4 x `sample_ms`.
_PREPARING_FACTOR = 4
# A CUDA graph of backward passes keeps the tensors of all their forward passes at once. So a sample
# gets only as many calls as fit in this many bytes.
_MOST_STAGED_BYTES = 4 << 30
Contenders: TypeAlias = Mapping[str, tuple[Outcome, Sampler]]


def fix_calls(trial: Trial, samplers: Mapping[str, Sampler], buffers: Buffers) -> None:
    live = {outcome.variant: (outcome, samplers[outcome.variant]) for outcome in trial.live()}
    limits = {name: _estimate(trial, *each, buffers) for name, each in live.items()}
    times_us = _in_turns(
        trial, {name: each for name, each in live.items() if each[0].live}, buffers
    )
    calls = schedule.shared_calls(trial.protocol, times_us)
    for outcome in trial.live():
        outcome.calls = min(calls[outcome.variant], limits[outcome.variant])
        outcome.times_us = [times_us[outcome.variant]]


def times_in_turns(trial: Trial, contenders: Contenders, buffers: Buffers) -> dict[str, float]:
    """Each contender's time for one call, in microseconds, from interleaved samples."""
    for each in contenders.values():
        _estimate(trial, *each, buffers)
    return _in_turns(trial, contenders, buffers)


def _in_turns(trial: Trial, estimated: Contenders, buffers: Buffers) -> dict[str, float]:
    times_us = {name: outcome.times_us[-1] for name, (outcome, _) in estimated.items()}
    short = [name for name, call_us in times_us.items() if not schedule.is_long(call_us)]
    turns = [
        {name: _visit(trial, *estimated[name], buffers) for name in short}
        for _ in range(_TURNS if short else 0)
    ]
    times_us |= schedule.paired_times(turns)
    return {name: per_call(call_us, 1) for name, call_us in times_us.items()}


def _estimate(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> int:
    """Make a first estimate of `outcome.times_us` and `outcome.calls`.

    Returns the most calls that one sample of this variant may have.
    """
    with trial.attend(outcome, slow=True, timed=True):
        confirm_clock(trial, outcome, sampler, buffers.max_calls)
    with trial.attend(outcome, timed=True):
        max_calls = buffers.max_calls
        if prepares_calls(trial, outcome):
            max_calls = min(max_calls, _affordable_calls(sampler, trial.protocol))
        if trial.problem.pass_ == "backward" and trial.case.boundary == "native":
            max_calls = min(max_calls, _MOST_STAGED_BYTES // max(1, trial.problem.held_bytes) or 1)
        call_us = _call_time(sampler, trial.protocol, max_calls)
        outcome.calls = schedule.calls_for(trial.protocol, call_us, max_calls)
        outcome.times_us = [call_us]
        trial.end_visit(outcome, sampler, buffers)
    return max_calls


def _visit(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> float:
    with trial.attend(outcome, timed=True):
        sampler.sample(1)
        call_us = per_call(sampler.sample(outcome.calls), outcome.calls)
        trial.end_visit(outcome, sampler, buffers)
    return call_us


def _affordable_calls(sampler: Sampler, protocol: Protocol) -> int:
    """The most calls for which the untimed work between them takes at most 4 x `sample_ms`.

    For example, a call that updates one row of a large KV cache takes far less time than restoring
    that cache before the next call.
    """
    unclaimed_us = []
    for _ in range(_SAMPLES):
        start_ns = time.perf_counter_ns()
        claimed_us = sampler.sample(1)
        unclaimed_us.append((time.perf_counter_ns() - start_ns) / 1000 - claimed_us)
        if schedule.is_long(claimed_us):
            break
    return max(1, int(_PREPARING_FACTOR * protocol.sample_ms * 1000 / max(1, min(unclaimed_us))))


def _call_time(sampler: Sampler, protocol: Protocol, max_calls: int) -> float:
    """Estimate the time of one call, in microseconds.

    Timer overhead inflates the time of a single short call. So each estimate sets the number of
    calls in the next sample, up to 3 times.
    """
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
