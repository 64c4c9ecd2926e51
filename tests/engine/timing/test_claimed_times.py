import random
from contextlib import nullcontext

import pytest

from kernelstudy.engine.timing import claimed_times
from kernelstudy.engine.timing.claimed_times import Clocked
from kernelstudy.variants.failures import Misbehaviour


class Simulated:
    """A sampler in another process. Its first two requests stall, and later ones are delayed."""

    guarded = False

    def __init__(self, call_us, share, stall_us, delay_us):
        self.call_us, self.share, self.stall_us, self.delay_us = call_us, share, stall_us, delay_us
        self.now_us, self.requests, self.random = 0.0, 0, random.Random(0)

    def sample(self, calls):
        self.requests += 1
        delay_us = self.delay_us * self.random.uniform(0.5, 1.5)
        self.now_us += 300 + (delay_us if self.requests > 2 else self.stall_us)
        self.now_us += calls * (self.call_us + 0.05)
        return calls * self.call_us * self.share


@pytest.mark.parametrize("max_calls", [256, 1 << 20], ids=["as on a GPU", "as on a CPU"])
@pytest.mark.parametrize("call_us", [20, 700, 50_000])
@pytest.mark.parametrize("stall_us", [0, 150, 3000])
@pytest.mark.parametrize(("share", "delay_us"), [(1, 0), (1, 5000), (0.5, 0), (0.7, 100)])
def test_only_a_false_time_fails_however_few_calls_a_sample_has(
    monkeypatch, max_calls, call_us, share, stall_us, delay_us
):
    sampler = Simulated(call_us, share, stall_us, delay_us)
    monkeypatch.setattr(claimed_times, "perf_counter_ns", lambda: 1000 * sampler.now_us)
    with pytest.raises(Misbehaviour) if share < 1 else nullcontext():
        Clocked(sampler).confirm(max_calls, 0.9)
