"""Statistics of rounds that are not paired, since another tool timed one variant after another.

This is version 1 of the method, which a run records as `Rules.unpaired`. Each side's median gets an
interval from its order statistics, and the ratio's interval spans every ratio that those two allow.
So the sides may differ in size, scatter and shape. SciPy chooses only a rank, and the rest is
exactly rounded arithmetic, which lets an audit derive the same bits under any version of SciPy.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.method.ratios import verdict_of
from kernelstudy.method.summary import CaseSummary, Comparison, Unpaired
from kernelstudy.model.study import Study

# Neighbouring rounds share the machine's state, and so are not independent. They are grouped into
# at most this many batches, and the interval comes from the batches' medians.
MAX_BATCHES = 20
NO_SAMPLE = "the file has no sample of it"


@dataclass(frozen=True)
class _Side:
    rounds: int
    median_us: float
    batches_us: tuple[float, ...]

    def interval_us(self) -> tuple[float, float]:
        """The 95% interval of the batches' median, widened to include the median of all rounds."""
        rank, ordered = median_rank(len(self.batches_us)), sorted(self.batches_us)
        return min(ordered[rank - 1], self.median_us), max(ordered[-rank], self.median_us)


@cache
def median_rank(count: int) -> int:
    """The k for which the k-th smallest and k-th largest are a 95% interval for the median."""
    from scipy.stats import quantile_test

    return int(quantile_test(list(range(1, count + 1))).confidence_interval(0.95).low)


def summarize_unpaired(
    study: Study, case: str, rounds_us: Mapping[str, Sequence[float]]
) -> CaseSummary:
    """Summarize one case. `rounds_us` has each variant's time per round, in the order taken."""
    sides = {name: _side(times_us) for name, times_us in rounds_us.items()}
    comparisons = tuple(_compare(study, pair, sides) for pair in study.compare)
    return CaseSummary(case, {name: s.median_us for name, s in sides.items()}, None, comparisons)


def _side(times_us: Sequence[float]) -> _Side:
    rounds = len(times_us)
    count = min(rounds, MAX_BATCHES)
    batches = (times_us[i * rounds // count : (i + 1) * rounds // count] for i in range(count))
    return _Side(rounds, statistics.median(times_us), tuple(map(statistics.median, batches)))


def _compare(study: Study, pair: tuple[str, str], sides: Mapping[str, _Side]) -> Comparison:
    if absent := [f"{name}: {NO_SAMPLE}" for name in pair if name not in sides]:
        return Comparison(*pair, "skipped", "; ".join(absent))
    a, b = (sides[name] for name in pair)
    ratio, note = a.median_us / b.median_us, f"unpaired: {a.rounds} and {b.rounds} rounds"
    unpaired = Unpaired((a.rounds, b.rounds), (a.batches_us, b.batches_us))
    if min(unpaired.rounds) < MIN_ROUNDS:
        note += f"; an interval takes at least {MIN_ROUNDS} of each"
        return Comparison(*pair, "inconclusive", note, ratio, unpaired=unpaired)
    (a_low, a_high), (b_low, b_high) = a.interval_us(), b.interval_us()
    low, high = a_low / b_high, a_high / b_low
    # `verdict_of` takes per-round ratios. Given these three and rank 1, it finds the interval (low,
    # high) and the median `ratio` again.
    verdict = verdict_of((low, ratio, high), study.protocol.margin, None, study.rules.verdict, 1)
    return Comparison(*pair, verdict, note, ratio, low, high, unpaired=unpaired)
