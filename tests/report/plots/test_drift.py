import pytest

from kernelstudy.report.document import Plot
from kernelstudy.report.plots.charts import Drift
from kernelstudy.report.plots.drawing import _drift


@pytest.mark.parametrize("rounds", [6, 200, 201, 410, 600])
def test_the_median_line_reaches_the_last_round(rounds):
    points = [(round + 0.5, 1.0) for round in range(rounds)]
    (line,) = _drift(Drift(Plot("drift", ""), "", points)).axes[0].patches
    medians, edges, _ = line.get_data()
    assert (edges[0], edges[-1]) == (0, rounds) and all(medians == 1)
