"""The interval and the verdicts, against theory and by seeded simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from kernelstudy.method.interval import interval_rank, median_interval
from kernelstudy.method.ratios import round_ratio, timing_of, verdict_of

TRIALS, BLOCKS = 1000, 30
seeded = settings(derandomize=True, deadline=None, database=None)


def test_the_interval_is_the_narrowest_that_covers_95_percent():
    for count in range(1, 120):
        rank = interval_rank(count)
        assert 2 * binom.cdf(rank - 1, count, 0.5) <= 0.05 < 2 * binom.cdf(rank, count, 0.5)
    assert median_interval([1, 2, 3, 4, 5]) is None
    assert median_interval(range(10, 0, -1)) == (2, 9)


def simulated(rng, rounds, true_ratio, noise, scatter=0.01):
    """Each round's ratio. Both sides meet the same kind of noise, in a random order."""
    shape = (rounds, BLOCKS, 2)
    times = np.exp(rng.normal(0, 0.005, shape))
    if noise == "skew":
        times *= 1 + rng.exponential(0.03, shape)
    elif noise == "drift":  # within each block and round, and from round to round
        times *= np.linspace(1, 3, times.size).reshape(shape) * np.linspace(1, 1.3, BLOCKS)[:, None]
    elif noise == "outliers":
        times *= np.where(rng.random(shape) < 0.15, rng.uniform(2, 50, shape), 1)
    times = rng.permuted(times, axis=2)
    # What a fresh process changes is skewed too, around a median of 1.
    luck = np.exp(scatter * (rng.exponential(1, (rounds, 1)) - np.log(2)))
    times[..., 0] *= true_ratio * luck if noise == "luck" else true_ratio
    if noise == "normal":
        times[..., 0] *= np.exp(rng.normal(0, scatter, (rounds, 1)))
    return [round_ratio(*(timing_of(side.tolist(), 1) for side in one.T)) for one in times]


@pytest.mark.parametrize("rounds", [6, 10])
@pytest.mark.parametrize("noise", ["skew", "drift", "outliers", "luck"])
def test_the_interval_covers_the_true_ratio(noise, rounds):
    rng = np.random.default_rng(rounds)
    scatter = 0.05  # far above the noise within a round, which would move the median of `luck`
    found = (median_interval(simulated(rng, rounds, 1.1, noise, scatter)) for _ in range(TRIALS))
    assert sum(low <= 1.1 <= high for low, high in found) >= 0.95 * TRIALS


@pytest.mark.parametrize(
    ("true_ratio", "least", "most"), [(1, 0, 0.01), (1.03, 0.9, 1), (1.05, 0.99, 1)]
)
def test_verdicts_are_calibrated_where_rounds_scatter_by_one_percent(true_ratio, least, most):
    rng, called = np.random.default_rng(1), 0
    for _ in range(TRIALS):
        control = float(np.median(simulated(rng, 10, 1, "normal")))
        ratios = simulated(rng, 10, true_ratio, "normal")
        called += verdict_of(ratios, 0.02, control) in ("faster", "slower")
    assert least <= called / TRIALS <= most


@pytest.mark.parametrize(
    ("ratios", "control", "verdict"),
    [
        ([0.9] * 6, 1.0, "faster"),
        ([1.1] * 6, None, "slower"),
        ([0.5] * 5, 1.0, "inconclusive"),
        ([0.9] * 5 + [1.01], 1.0, "inconclusive"),
        ([0.9] * 6, 1.06, "inconclusive"),
        ([1.01] * 6, 1.0, "same"),
        ([1.0] * 5 + [1.03], 1.0, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_interval_the_margin_and_the_control(ratios, control, verdict):
    assert verdict_of(ratios, 0.02, control) == verdict


def test_a_ratio_pairs_each_block_and_is_no_ratio_of_medians():
    a, b = timing_of([1, 1, 9, 10, 10, 90, 4, 4, 4], 3), timing_of([2] * 3 + [20] * 3 + [1] * 3, 3)
    assert round_ratio(a, b) == 0.5 != a.median_us / b.median_us


@seeded
@given(st.lists(st.floats(0.5, 2), min_size=6, max_size=40), st.floats(0, 0.2))
def test_a_verdict_agrees_with_its_interval_in_any_order_of_rounds(ratios, margin):
    (low, high), verdict = median_interval(ratios), verdict_of(ratios, margin, 1.0)
    assert low <= np.median(ratios) <= high
    assert verdict == verdict_of(ratios[::-1], margin, 1.0)
    assert {"faster": high < 1, "slower": low > 1}.get(verdict, True)
    assert verdict != "same" or 1 - margin <= low <= high <= 1 + margin
