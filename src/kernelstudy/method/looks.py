"""The *looks*: the rounds after which a case may stop, and how wide its interval must then be.

An interval for a fixed number of rounds misses too often if it is tested again and again. The
intervals here are wider, so that the intervals of all looks hold together at least 95% of the time.
"""

from kernelstudy.method.interval import interval_rank
from kernelstudy.model.study import Study

# Maps a number of rounds to k: the interval runs from the k-th smallest ratio to the k-th largest.
AUTO_LOOKS = {6: 1, 12: 2, 18: 4, 30: 9}
# A gate (`--fail-on`) looks twice. After 8 rounds, [min, max] misses the median with a probability
# of 2 / 2^8. The look after the last round may miss with the rest of the 5%.
_GATE_FIRST, _GATE_LAST_MISS = 8, 0.05 - 2 / 2**8


def looks_of(study: Study) -> dict[int, int]:
    rounds = study.protocol.rounds
    if study.stopping == "auto":
        return {look: rank for look, rank in AUTO_LOOKS.items() if look <= rounds}
    if study.stopping == "gate":
        return {_GATE_FIRST: 1, rounds: interval_rank(rounds, _GATE_LAST_MISS)}
    return {}


def rank_of(study: Study, rounds: int) -> int:
    """The interval's rank k for a case that stopped after `rounds`, or 0 for no interval."""
    return interval_rank(rounds) if study.stopping == "fixed" else looks_of(study).get(rounds, 0)


def job_ends(rounds: int) -> list[int]:
    """The round counts at which a Snakemake job ends: the looks, multiples of 30, and `rounds`."""
    step = max(AUTO_LOOKS)
    return [*(end for end in (*AUTO_LOOKS, *range(2 * step, rounds, step)) if end < rounds), rounds]
