"""Check the times that another process reports against the engine's own clock."""

from time import perf_counter_ns

from kernelstudy.model.records import CLOCK, Fault
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.sampler import Wrapper

_SLACK = 1.01  # two clocks may tick at slightly different rates
_LOOP_US = 0.1  # the untimed work that is allowed for each call, such as the loop itself
# The untimed work allowed for each call in a sample of `max_calls`, where every call may switch to
# another set of buffers.
_SET_US = 2
# A variant fails once samples that report too little time add up to 3 x 0.2 s. One sample counts
# for at most 0.2 s, so that a single stall of the machine cannot fail it.
_TELLING_US, _STRIKES = 200_000, 3


class Clocked(Wrapper):
    """Wraps a sampler in another process. Fails a sample that claims more time than we waited."""

    def sample(self, calls: int) -> float:
        return self._both_clocks(calls)[0]

    def _both_clocks(self, calls: int) -> tuple[float, float]:
        start_ns = perf_counter_ns()
        claimed_us = self._sampler.sample(calls)
        waited_us = (perf_counter_ns() - start_ns) / 1000
        if claimed_us > waited_us * _SLACK:
            raise _contradiction(calls, claimed_us, waited_us)
        return claimed_us, waited_us

    def confirm(self, max_calls: int, least_share: float) -> None:
        """Fail a sampler that reports less than `least_share` of the time that its calls took.

        Our own clock also sees the overhead of each request, and any stall of the machine. So
        samples grow until the reported time explains the whole wait. The overhead is measured and
        subtracted only when a sample lasts 0.2 s, or reaches `max_calls`, as it may on a GPU. In a
        shorter sample, an overhead inflated by a stall could hide a false time.
        """
        calls, doubted_us = min(4, max_calls), 0.0
        while True:
            self._both_clocks(calls)  # a warm-up, which may capture a CUDA graph
            claimed_us, waited_us = self._both_clocks(calls)
            explained_us = (claimed_us + _LOOP_US * calls) / least_share
            if waited_us <= explained_us:
                return
            is_long = waited_us > _TELLING_US
            if is_long or calls == max_calls:
                request_us = self._request_us()
                calls_us = waited_us - request_us
                if request_us < calls_us <= explained_us:
                    return
                if calls == max_calls and calls_us - claimed_us <= request_us + _SET_US * calls:
                    return
                doubted_us += min(calls_us, _TELLING_US) if calls_us > request_us else 0
                if doubted_us >= _STRIKES * _TELLING_US:
                    raise _contradiction(calls, claimed_us, waited_us)
            calls = min((2 if is_long else 4) * calls, max_calls)

    def _request_us(self) -> float:
        """The overhead of asking the other process for a sample."""
        lone = (self._both_clocks(1) for _ in range(2))
        return min(waited_us - claimed_us for claimed_us, waited_us in lone)


def _contradiction(calls: int, claimed_us: float, waited_us: float) -> Misbehaviour:
    message = (
        f"reported {claimed_us:.4g} us for {calls} calls that took {waited_us:.4g} us by "
        "kernelstudy's own clock"
    )
    return Misbehaviour(Fault(CLOCK, message))
