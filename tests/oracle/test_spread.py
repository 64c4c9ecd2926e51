import numpy as np
import pytest

from kernelstudy.oracle.measured.spread import spreads

SHAPE = (1000, 1000)
REAL_ERROR = 1 / 7  # a rounding's standard deviation, over a nudge's


def measured(steep):
    """An output's bound and its number of runs, if only the `steep` elements follow a nudge."""
    exact, runs = np.full(steep.shape, 0.5), []

    def nudged(nudge, _):
        runs.append(nudge)
        draws = np.random.default_rng(nudge.turn).normal(size=steep.shape)
        return [exact + nudge.sign * steep * draws]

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


@pytest.mark.parametrize("shape", [(100, 100, 10, 10), (1000, 500, 2), (10,) * 6])
def test_steep_elements_are_noticed_on_short_axes(shape):
    """An element's own move is much of a short row's, as in a convolution's few channels."""
    steep = np.random.default_rng(100).random(shape) < 0.01
    bound, _ = measured(steep)
    assert (bound[steep] < 4 * REAL_ERROR).sum() <= 2
    assert measured(np.ones(shape))[1] == 6
