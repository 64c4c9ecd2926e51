"""The distribution-free interval for a median."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

MIN_ROUNDS = 6
_MISS = Fraction(1, 20)


@cache
def interval_rank(count: int) -> int:
    """The largest k for which the k-th smallest and k-th largest hold the median 95% of the time.

    They miss it when fewer than k of the values fall on one side. Zero where there is no such k.
    """
    ways, rank = 0, 0
    while 2 * (ways := ways + math.comb(count, rank)) <= _MISS * 2**count:
        rank += 1
    return rank


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    rank, ordered = interval_rank(len(values)), sorted(values)
    return (ordered[rank - 1], ordered[-rank]) if rank else None
