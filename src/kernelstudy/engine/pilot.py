"""The pilot of one case: check every variant, then fix its calls in a sample and the blocks."""

import statistics

from kernelstudy.engine.bench import Bench
from kernelstudy.engine.building import build
from kernelstudy.engine.checking import check_case
from kernelstudy.engine.timing import per_call
from kernelstudy.method import schedule
from kernelstudy.model.study import Protocol
from kernelstudy.variants.definition import Sampler

_STEPS, _SAMPLES = 3, 3


def pilot_case(bench: Bench) -> None:
    for outcome in bench.live():
        if outcome.setting:  # built again, since a run keeps the code of no setting but the winner
            build(bench, outcome)
    buffers, samplers = check_case(bench)
    protocol = bench.request.study.protocol
    for outcome in bench.live():
        with bench.attend(outcome, timed=True):
            call_us = _call_time(samplers[outcome.variant], protocol, buffers.max_calls)
            outcome.calls = schedule.calls_for(protocol, call_us, buffers.max_calls)
            outcome.times_us = [call_us]
            bench.inspect(outcome, buffers)
    bench.record.blocks = schedule.blocks_for(protocol, bench.record)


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
