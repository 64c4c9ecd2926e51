"""How small a change a run could find, judged from how its rounds scatter."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from kernelstudy.method.interval import MIN_ROUNDS, interval_rank
from kernelstudy.report.results import Results
from kernelstudy.report.wording import counted, percent

_POWER = 0.9
_MORE_ROUNDS = (10, 15, 20, 30, 50, 75, 100, 150, 200)
_NORMAL = statistics.NormalDist()


def scatter(ratios: Sequence[float]) -> float:
    """The standard deviation of the rounds' log ratios, estimated so that an outlier is ignored."""
    logs = [math.log(ratio) for ratio in ratios]
    centre = statistics.median(logs)
    return statistics.median(abs(log - centre) for log in logs) / _NORMAL.inv_cdf(0.75)


def findable(spread: float, rounds: int, margin: float) -> float:
    """The smallest true change that gets a verdict nine times in ten, if rounds are normal."""
    rounds = min(rounds, _MORE_ROUNDS[-1])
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


def _spreads(results: Results) -> list[tuple[float, int, str]]:
    return sorted(
        (scatter(ratios), len(ratios), row.comparison.verdict)
        for row in results.rows
        if len(ratios := row.comparison.round_ratios) >= MIN_ROUNDS
    )


def typical_sensitivity(results: Results) -> list[str]:
    if not (spreads := _spreads(results)):
        return []
    spread, rounds, _ = spreads[len(spreads) // 2]
    change = findable(spread, rounds, results.plan.protocol.margin)
    return [
        f"In the median comparison, rounds scatter by {percent(spread)}, so a change of about "
        f"{percent(change)} would get a verdict nine times in ten."
    ]


def scatter_caution(results: Results) -> list[str]:
    """A caution if most comparisons are noisy, or if a noisy one has no verdict."""
    margin, spreads = results.plan.protocol.margin, _spreads(results)
    goal = margin + max(margin / 2, 0.01)
    noisy = [found for found in spreads if findable(found[0], found[1], margin) > goal]
    undecided = sum(verdict == "inconclusive" for _, _, verdict in noisy)
    if not undecided and 2 * len(noisy) <= len(spreads):
        return []
    spread, rounds, _ = noisy[len(noisy) // 2]
    enough = [n for n in _MORE_ROUNDS if n > rounds and findable(spread, n, margin) <= goal]
    remedy = (
        f"About {enough[0]} rounds would find {percent(goal)}."
        if enough
        else f"Even {_MORE_ROUNDS[-1]} rounds would find only "
        f"{percent(findable(spread, _MORE_ROUNDS[-1], margin))}: use a quieter machine."
    )
    return [
        f"Rounds scatter in {len(noisy)} of {counted(len(spreads), 'comparison')} "
        f"({undecided} inconclusive), typically by {percent(spread)}. There, this run could find "
        f"only a change of about {percent(findable(spread, rounds, margin))} or more. {remedy}"
    ]
