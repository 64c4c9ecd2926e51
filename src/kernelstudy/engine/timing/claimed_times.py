"""Hold the times that another process claims against the engine's own clock."""

from time import perf_counter_ns

from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Fault, Kernel
from kernelstudy.variants.sampler import Misbehaviour, Sampler

_SLACK = 1.01  # two clocks may tick at slightly different rates
_LEAST_SHARE = 0.6  # of the time that further calls take, which must be claimed
_TELLING_US, _STRIKES = 200_000, 3


class Clocked:
    """No sample can have taken longer than the engine waited for it."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self.guarded = sampler, sampler.guarded

    def sample(self, calls: int) -> float:
        return self._both_clocks(calls)[0]

    def call(self, layout: str = "") -> None:
        self._sampler.call(layout)

    def result(self, index: int, span: range) -> Array:
        return self._sampler.result(index, span)

    def peak_bytes(self) -> int | None:
        return self._sampler.peak_bytes()

    def kernels(self) -> list[Kernel]:
        return self._sampler.kernels()

    def discard(self) -> None:
        self._sampler.discard()

    def _both_clocks(self, calls: int) -> tuple[float, float]:
        start_ns = perf_counter_ns()
        claimed_us = self._sampler.sample(calls)
        waited_us = (perf_counter_ns() - start_ns) / 1000
        if claimed_us > waited_us * _SLACK:
            raise _contradiction(calls, claimed_us, waited_us)
        return claimed_us, waited_us

    def confirm(self, max_calls: int) -> None:
        """Nor can it have taken much less.

        A request costs time of its own, and the machine may be busy. So this adds calls until the
        claim accounts for the wait, and blames only what stays unaccounted for in long samples.
        """
        request_us = min(self._both_clocks(1)[1] for _ in range(2))
        calls, strikes = min(4, max_calls), 0
        while True:
            self._both_clocks(calls)  # which may capture a graph
            claimed_us, waited_us = self._both_clocks(calls)
            further_us = waited_us - request_us
            if further_us > request_us and claimed_us >= _LEAST_SHARE * further_us:
                return
            if further_us < max(_TELLING_US, request_us):
                if calls == max_calls:
                    return
                calls = min(4 * calls, max_calls)
            elif (strikes := strikes + 1) == _STRIKES:
                raise _contradiction(calls, claimed_us, waited_us)


def _contradiction(calls: int, claimed_us: float, waited_us: float) -> Misbehaviour:
    message = (
        f"reported {claimed_us:.4g} us for {calls} calls that took {waited_us:.4g} us by "
        "kernelstudy's own clock"
    )
    return Misbehaviour(Fault("clock", message))
