"""The odds with which a sampler picks each index, and whether many draws follow them."""

import math
from dataclasses import dataclass

import numpy as np

from kernelstudy.model.dtypes import Array

_FALSE_ALARMS = 1e-9  # the highest probability that a right sampler fails one comparison


@dataclass(frozen=True)
class Odds:
    """Each array has a row for each element of the result, and a column for each index."""

    chances: Array  # each row sums to 1
    allowed: Array  # whether an index may be drawn, allowing for rounding and ties
    slack: float  # how much probability rounding and ties may add to a row, on average

    def misfit(self, draws: Array, rng: np.random.Generator) -> float:
        """How far `draws`, of shape [calls, rows], are from the odds. Above 1, they fail.

        Each draw becomes a quantile of its own row, and right quantiles are uniform. The result is
        their Kolmogorov-Smirnov distance, over the Dvoretzky-Kiefer-Wolfowitz limit plus `slack`.
        Two orders of the indices are tested: by probability, which shows a wrong temperature, and
        by index, which shows a range that is never drawn.
        """
        quantiles = np.empty((2, *draws.shape))
        for row, chances in enumerate(self.chances):
            for side, order in enumerate((np.argsort(chances), np.arange(len(chances)))):
                ends = np.empty(len(chances))
                ends[order] = np.cumsum(chances[order], dtype=np.float64)
                own = draws[:, row]
                quantiles[side, :, row] = ends[own] - chances[own] * rng.random(len(own))
        ordered, count = np.sort(quantiles.reshape(2, -1)), draws.size
        distance = np.abs(ordered - (np.arange(count) + 0.5) / count).max() + 0.5 / count
        limit = math.sqrt(math.log(2 / _FALSE_ALARMS) / (2 * count))
        return float(distance / (limit + self.slack))
