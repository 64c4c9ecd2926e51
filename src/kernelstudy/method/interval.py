"""The distribution-free interval for a median."""

import math
from collections.abc import Sequence
from functools import cache

MIN_ROUNDS = 6
_MISS = 0.05


@cache
def interval_rank(count: int, miss: float = _MISS) -> int:
    """The largest k for which [k-th smallest, k-th largest] of `count` values covers the median.

    That interval misses the true median if fewer than k values fall on one side of it, which may
    have a probability of at most `miss`. The result is 0 if there is no such k.
    """
    whole, chance, rank = math.lgamma(count + 1) - count * math.log(2), 0.0, 0
    while True:  # binomials in logarithms, since an imported run may have very many rounds
        chance += math.exp(whole - math.lgamma(rank + 1) - math.lgamma(count - rank + 1))
        if 2 * chance > miss:
            return rank
        rank += 1


def median_interval(values: Sequence[float], rank: int | None = None) -> tuple[float, float] | None:
    """The `rank`-th smallest and largest values, or None if there are too few.

    The default rank gives a 95% interval, provided that the number of values was fixed in advance.
    """
    rank, ordered = interval_rank(len(values)) if rank is None else rank, sorted(values)
    return (ordered[rank - 1], ordered[-rank]) if rank else None
