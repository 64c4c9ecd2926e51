"""The distribution-free interval for a median."""

import math
from collections.abc import Sequence
from functools import cache

MIN_ROUNDS = 6
_MISS = 0.05


@cache
def interval_rank(count: int, miss: float = _MISS) -> int:
    """The largest k for which the k-th smallest and k-th largest hold the median 95% of the time.

    They miss the median when fewer than k of the values fall on one side of it. The result is 0 if
    there is no such k.
    """
    whole, chance, rank = math.lgamma(count + 1) - count * math.log(2), 0.0, 0
    while True:  # in logarithms, since an imported run may have very many rounds
        chance += math.exp(whole - math.lgamma(rank + 1) - math.lgamma(count - rank + 1))
        if 2 * chance > miss:
            return rank
        rank += 1


def median_interval(values: Sequence[float], rank: int | None = None) -> tuple[float, float] | None:
    """The `rank`-th smallest and largest values. The default gives 95% for a count fixed ahead."""
    rank, ordered = interval_rank(len(values)) if rank is None else rank, sorted(values)
    return (ordered[rank - 1], ordered[-rank]) if rank else None
