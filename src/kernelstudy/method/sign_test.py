"""A sequential sign test: does an effect show more often than in half of all trials?"""

from collections.abc import Iterable
from itertools import islice

# `odds` is the likelihood ratio of "the effect shows in 70% of trials" to "in 50%". If the true
# rate is 50% or less, it reaches _CERTAIN with a probability below 1 / _CERTAIN (Ville's
# inequality).
_SHOWN, _NOT_SHOWN = 0.7 / 0.5, 0.3 / 0.5
_CERTAIN, _UNLIKELY = 1_000_000, 0.2
_MOST_TRIALS, _MOST_TIES = 400, 4


def is_systematic(trials: Iterable[bool | None]) -> bool:
    """Whether the effect shows in over half of the trials. A trial of None is a tie.

    It takes at least 42 trials to return True, and at least 4 to return False.
    """
    odds, ties = 1.0, 0
    for shown in islice(trials, _MOST_TRIALS):
        if shown is None:
            ties += 1
        else:
            odds *= _SHOWN if shown else _NOT_SHOWN
        if odds >= _CERTAIN:
            return True
        if odds <= _UNLIKELY or (ties >= _MOST_TIES and odds <= 1):
            return False
    return False
