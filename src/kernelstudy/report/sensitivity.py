"""How small a change a run could find, judged from how its rounds scatter."""

import math
import statistics
from collections.abc import Iterator, Sequence
from functools import cache

from kernelstudy.method.interval import MIN_ROUNDS, interval_rank
from kernelstudy.report.results import Results
from kernelstudy.report.wording import percent

_POWER = 0.9
_ROUNDS = (MIN_ROUNDS, 10, 15, 20, 30, 50, 75, 100, 150, 200)
_NORMAL = statistics.NormalDist()


def scatter(ratios: Sequence[float]) -> float:
    """The standard deviation of the rounds' log ratios, estimated so that an outlier is ignored."""
    logs = [math.log(ratio) for ratio in ratios]
    centre = statistics.median(logs)
    return statistics.median(abs(log - centre) for log in logs) / _NORMAL.inv_cdf(0.75)


def findable(spread: float, rounds: int, margin: float) -> float:
    """The smallest true change that gets a verdict nine times in ten, if rounds are normal."""
    rounds = min(rounds, _ROUNDS[-1])
    error_of_median = spread * math.sqrt(math.pi / 2 / rounds)
    return max(spread * _shift(rounds), margin + _NORMAL.inv_cdf(_POWER) * error_of_median)


@cache
def _shift(rounds: int) -> float:
    """The true change, in standard deviations, at which the interval excludes 1 in 90% of runs.

    That happens if fewer rounds than the interval's rank fall on the other side of 1.
    """
    low, high = 0.0, 5.0
    while high - low > 1e-3:
        beyond = _NORMAL.cdf(-(middle := (low + high) / 2))
        power = sum(
            math.comb(rounds, count) * beyond**count * (1 - beyond) ** (rounds - count)
            for count in range(interval_rank(rounds))
        )
        low, high = (middle, high) if power < _POWER else (low, middle)
    return high


def rounds_needed(spread: float, margin: float, change: float) -> int | None:
    """About how many rounds find that change, or None if no practical number does."""
    return next((n for n in _ROUNDS if findable(spread, n, margin) <= change), None)


def typical_sensitivity(results: Results) -> Iterator[str]:
    spreads = sorted(
        (scatter(ratios), len(ratios))
        for row in results.rows
        if len(ratios := row.comparison.round_ratios) >= MIN_ROUNDS
    )
    if spreads:
        spread, rounds = spreads[len(spreads) // 2]
        change = findable(spread, rounds, results.plan.protocol.margin)
        yield (
            f"In the median comparison, rounds scatter by {percent(spread)}, so a change of about "
            f"{percent(change)} would get a verdict nine times in ten."
        )
