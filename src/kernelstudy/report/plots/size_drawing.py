"""Draw the curves and maps over sizes."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from kernelstudy.report.document import one_line
from kernelstudy.report.formats.page import PALETTE
from kernelstudy.report.plots import frames
from kernelstudy.report.plots.size_charts import Curve, RatioMap
from kernelstudy.report.wording import clipped, significant

_MARKED_POINTS, _LINEAR_SPAN = 40, 16
_LABELLED_ROWS, _LABELLED_COLUMNS, _FIGURE_IN = 12, 7, 0.33
_NAME_CHARACTERS = 49  # how many characters fit under the axis
_LEAST_SCALE, _MOST_SCALE = 1.25, 4
_DARK = 0.4  # cells below 0.1 or above 0.9 on the colour scale need white text


def curve(chart: Curve) -> Figure:
    figure, axes = frames.frame(chart.title, 0.7, 1.9, math.ceil(len(chart.lines) / 3))
    sizes, shown = chart.sizes, []
    styles = ((*style, dashes) for dashes in cycle(("-", ":")) for style in frames.SERIES)
    for name, line in chart.lines.items():
        colour, marker, dashes = ("ink", "", "--") if name in chart.copies else next(styles)
        values = [point.value if point else math.nan for point in line]
        ends = np.array([(point and point.interval) or (math.nan, math.nan) for point in line])
        look: dict[str, Any] = {
            "color": PALETTE[colour],
            "rasterized": len(sizes) > frames.VECTOR_POINTS,
        }
        axes.fill_between(sizes, ends[:, 0], ends[:, 1], alpha=0.2, linewidth=0, **look)
        look |= {"marker": marker, "markersize": 3 if len(sizes) <= _MARKED_POINTS else 1}
        axes.plot(sizes, values, linestyle=dashes, linewidth=0.9, label=name, **look)
        shown += [value for value in (*values, *ends.ravel()) if not math.isnan(value)]
    frames.log_axis(axes, "y", shown, chart.unit)
    if chart.names:
        marked = range(0, len(sizes), math.ceil(len(sizes) / _LABELLED_COLUMNS))
        length = _NAME_CHARACTERS // len(marked)
        axes.set_xticks(marked, [clipped(one_line(chart.names[at]), length) for at in marked])
    elif sizes[-1] > _LINEAR_SPAN * sizes[0] and np.median(sizes) < sizes[-1] / 4:
        frames.log_axis(axes, "x", sizes, "N")
    else:
        axes.set_xlabel("N")
        axes.locator_params("x", nbins=5, integer=True)
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    frames.legend(figure, axes, 3)
    return figure


def ratio_map(chart: RatioMap) -> Figure:
    """Draw a heat map of ratios over two sizes. Its cells' colours ignore the page's theme."""
    down, across = (sorted(set(sizes)) for sizes in zip(*chart.cells, strict=True))
    row_of, column_of = ({size: at for at, size in enumerate(sizes)} for sizes in (down, across))
    places = {(row_of[m], column_of[n]): cell for (m, n), cell in chart.cells.items()}
    ratios = np.full((len(down), len(across)), np.nan)
    for place, cell in places.items():
        ratios[place] = cell.ratio or np.nan
    furthest = float(np.exp(np.nanmax(np.abs(np.log(ratios)))))
    limit = min(max(furthest, _LEAST_SCALE), _MOST_SCALE)
    scale = LogNorm(1 / limit, limit, clip=True)
    figure, axes = frames.frame(chart.title, 0.8, min(0.25 * len(down) + 0.3, 2.4), 1)
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    many = ratios.size > frames.VECTOR_POINTS
    mesh = axes.pcolormesh(*edges, ratios, cmap="coolwarm", norm=scale, rasterized=many)
    axes.set(xlabel="N", ylabel="M")
    for axis, sizes, most in (
        (axes.yaxis, down, _LABELLED_ROWS),
        (axes.xaxis, across, _LABELLED_COLUMNS),
    ):
        marked = range(0, len(sizes), math.ceil(len(sizes) / most))
        axis.set_ticks(marked, [str(sizes[at]) for at in marked])
    cell_in = axes.get_position().width * frames.WIDTH_IN / len(across)
    unsure = [place for place, cell in places.items() if cell.verdict == "inconclusive"]
    if cell_in >= _FIGURE_IN and len(down) <= _LABELLED_ROWS:
        for (row, column), cell in places.items():
            text = significant(cell.ratio) + ("?" if (row, column) in unsure else "")
            dark = cell.ratio and abs(scale(cell.ratio) - 0.5) > _DARK
            colour = "#fefefe" if dark else "#000000"
            axes.text(column, row, text, ha="center", va="center", size=6.5, color=colour)
    elif unsure:
        rows, columns = np.transpose(unsure)
        size = min(4, 50 * cell_in, 120 / len(down))
        axes.plot(columns, rows, ".", color="#000000", markersize=size, mew=0, rasterized=many)
    beyond = furthest > limit
    low = significant(1 / limit) + (" or less" if beyond else "")
    high = significant(limit) + (" or more" if beyond else "")
    frames.colour_key(figure, axes, mesh, low, high)
    return figure
