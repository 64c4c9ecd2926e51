import numpy as np
import pytest

from kernelstudy.oracle.measured.spread import spreads

SHAPE = (1000, 1000)
REAL_ERROR = 1 / 7  # a rounding's standard deviation, over a nudge's


def measured(steep):
    """An output's bound and its number of runs, if only the `steep` elements follow a nudge."""
    exact, runs = np.full(SHAPE, 0.5), []

    def nudged(nudge, _):
        runs.append(nudge)
        return [exact + nudge.sign * steep * np.random.default_rng(nudge.turn).normal(size=SHAPE)]

    (spread,) = spreads([exact], ["float32"], [None], nudged)
    return spread.measured(None).bound, len(runs)


def test_many_steep_elements_get_enough_runs_for_their_own_bounds():
    steep = np.random.default_rng(100).random(SHAPE) < 0.01
    bound, _ = measured(steep)
    assert (bound[steep] < 4 * REAL_ERROR).sum() <= 2  # 8 pairs would leave about 10 of 10,000
    assert bound[~steep].max() < 0.2


@pytest.mark.parametrize(("share", "runs"), [(1, 6), (0.0002, 16)])
def test_few_outliers_cost_no_further_runs(share, runs):
    assert measured(np.random.default_rng(100).random(SHAPE) < share)[1] == runs
