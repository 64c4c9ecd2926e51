"""Draw charts with matplotlib. Each is as wide as one column of a paper, and so fits a phone."""

import io
import math
import re
import warnings
from itertools import cycle, pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelstudy.report.document import one_line
from kernelstudy.report.formats.page import PALETTE
from kernelstudy.report.plots.charts import (
    LABELLED_CASES,
    Bandwidth,
    Chart,
    Drift,
    Errors,
    Ratios,
    TradeOff,
)
from kernelstudy.report.plots.frames import (
    CHARACTER_IN,
    SERIES,
    VECTOR_POINTS,
    WIDTH_IN,
    colour_key,
    dots,
    frame,
    labelled_frame,
    legend,
    log_axis,
)
from kernelstudy.report.plots.roofline import Roofline
from kernelstudy.report.plots.size_charts import Curve, RatioMap
from kernelstudy.report.plots.size_drawing import curve, ratio_map
from kernelstudy.report.tables.sweeps import COLUMN_CHARACTERS, HeatMap
from kernelstudy.report.wording import clipped

_INK, _FAINT, _RULE = PALETTE["ink"], PALETTE["faint"], PALETTE["rule"]
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _RULE,
    "grid.linewidth": 0.5,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.handletextpad": 0.2,
    "legend.columnspacing": 0.8,
}
_DRIFT_STEPS = 200  # the most steps in the drift plot's median line; further rounds share a step
_TICK_IN = 0.38
_WRITTEN_COLUMNS, _HEAT_LIMIT, _FIGURE_IN = 8, 4, 0.23
# Each verdict has its own marker too, for readers who cannot tell the colours apart.
_VERDICTS = {
    "faster": ("blue", "o"),
    "slower": ("orange", "s"),
    "same": ("green", "D"),
    "inconclusive": ("ink", "x"),
}


def draw(chart: Chart) -> dict[str, bytes]:
    """Draw a chart, and return its SVG and its PDF, by file name."""
    name = chart.plot.name
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()  # a user's own settings would change the bytes
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": name})
        match chart:
            case Ratios():
                figure = _ratios(chart)
            case Bandwidth():
                figure = _bandwidth(chart)
            case Roofline():
                figure = _roofline(chart)
            case Errors():
                figure = _errors(chart)
            case TradeOff():
                figure = _trade_off(chart)
            case Drift():
                figure = _drift(chart)
            case HeatMap():
                figure = _heat_map(chart)
            case Curve():
                figure = curve(chart)
            case RatioMap():
                figure = ratio_map(chart)
        svg, pdf = io.BytesIO(), io.BytesIO()
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", dpi=150, metadata=unsigned)
        figure.savefig(pdf, format="pdf", dpi=150, metadata={"CreationDate": None})
    return {f"{name}.svg": _compact(svg.getvalue().decode()), f"{name}.pdf": pdf.getvalue()}


def _compact(svg: str) -> bytes:
    """Shrink an SVG. Its groups' ids are removed, since they would repeat on a page of plots."""

    def shortened(tag: re.Match[str]) -> str:
        return re.sub(r"(?<=\d\.\d\d)\d+", "", " ".join(tag[0].split()))

    svg = re.sub(r"<(?:path|use|text)\b[^>]*>", shortened, svg[svg.index("<svg") :])
    return re.sub(r"\n +", "\n", re.sub(r'<g id="[^"]*"', "<g", svg)).encode()


def _ratios(chart: Ratios) -> Figure:
    labelled = len(chart.rows) <= LABELLED_CASES
    rows = [comparison for _, comparison in chart.rows]
    if labelled:
        figure, axes = labelled_frame(chart.title, [label for label, _ in chart.rows])
    else:
        rows = sorted((row for row in rows if row.ratio), key=lambda row: row.ratio or 0)
        figure, axes = frame(chart.title, 0.3, 2.6, 1)
        axes.set(yticks=[], ylim=(len(rows) * 1.02, -0.02 * len(rows) - 1))
        axes.set_ylabel(f"{len(rows)} cases, in order of ratio")
    ratios = [ratio for row in rows for ratio in row.round_ratios]
    spans = [x for row in rows if row.unpaired for x in (row.ci_low, row.ratio, row.ci_high) if x]
    band = 1 - min(chart.margin, 0.9), 1 + chart.margin
    ticks = int(axes.get_position().width * WIDTH_IN / _TICK_IN)
    log_axis(axes, "x", [*ratios, *spans, *band], "time ratio", ticks)
    axes.axvspan(*band, color=_RULE, linewidth=0, zorder=0)
    axes.axvline(1, color=_INK, linewidth=0.7)
    places = [at + 0.3 * labelled for at, row in enumerate(rows) for _ in row.round_ratios]
    dots(axes, ratios, places, "faint", "o", markersize=1.8, markeredgewidth=0)
    for verdict, (colour, marker) in _VERDICTS.items():
        if found := [(at, row) for at, row in enumerate(rows) if row.verdict == verdict]:
            ends = [(row.ci_low, row.ci_high, None) for _, row in found]
            across = np.repeat([at for at, _ in found], 3)
            axes.plot(
                np.array(ends, float).ravel(),
                across,
                linewidth=1.2 if labelled else 0.5,
                color=PALETTE[colour],
                rasterized=len(found) > VECTOR_POINTS,
            )
            centres, size = [row.ratio for _, row in found], 3.5 if labelled else 2
            dots(axes, centres, across[::3], colour, marker, label=verdict, markersize=size)
    for at, row in enumerate(rows):
        if row.ratio is None:
            axes.text(0.02, at, row.verdict, transform=axes.get_yaxis_transform(), va="center")
    legend(figure, axes, 4)
    return figure


def _bandwidth(chart: Bandwidth) -> Figure:
    entries = len(chart.series) + bool(chart.limit)
    figure, axes = frame(chart.title, 0.7, 1.9, math.ceil(entries / 3))
    every = [*chart.limit, *(point for points in chart.series.values() for point in points)]
    log_axis(axes, "x", [moved / 1e6 for moved, _ in every], "MB moved")
    log_axis(axes, "y", [speed for _, speed in every], "GB/s")
    size = 4 if len(every) < VECTOR_POINTS else 2
    for (name, points), style in zip(chart.series.items(), cycle(SERIES)):
        sizes, speeds = np.transpose(points)
        colour, marker = ("ink", "x") if name == "fastest baseline" else style
        look = {"markersize": size, "markeredgewidth": size / 5, "markerfacecolor": "none"}
        dots(axes, sizes / 1e6, speeds, colour, marker, label=name, **look)
    if chart.limit:
        sizes, speeds = np.transpose(chart.limit)
        dots(axes, sizes / 1e6, speeds, "ink", "_", label="copy limit", markersize=2 * size)
    legend(figure, axes, 3)
    return figure


def _roofline(chart: Roofline) -> Figure:
    figure, axes = frame(chart.title, 0.7, 1.9, math.ceil((len(chart.series) + 1) / 3))
    peak, slope = chart.ceilings.tflop_per_s, chart.ceilings.gb_per_s / 1000
    intensities, rates = np.transpose([p for points in chart.series.values() for p in points])
    ridge = peak / slope
    corners = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
    roof = [slope * corners[0], peak, peak]
    log_axis(axes, "x", corners, "operations per byte moved")
    log_axis(axes, "y", [*rates, *roof], "TFLOP/s")
    markers = ((*style, filled) for filled in (False, True) for style in SERIES)
    for (name, points), (colour, marker, filled) in zip(
        chart.series.items(), markers, strict=False
    ):
        look = {"label": name, "fillstyle": "full" if filled else "none"}
        across, up = np.transpose(points)
        dots(axes, across, up, colour, marker, **look)
    axes.plot(corners, roof, "--", color=_INK, linewidth=0.9, label="ceilings")
    legend(figure, axes, 3)
    return figure


def _errors(chart: Errors) -> Figure:
    figure, axes = labelled_frame("Worst error", list(chart.worst))
    edge = 1.2
    for side, label in enumerate(("timed inputs", "hard inputs")):
        errors = [min(worst[side], edge) for worst in chart.worst.values()]
        options: dict[str, Any] = {"label": label, "markerfacecolor": "none", "clip_on": False}
        dots(axes, errors, range(len(errors)), *SERIES[side], **options)
    axes.axvline(1, color=_INK, linewidth=0.7)
    axes.set(xlim=(0, edge), xlabel="fraction of the bound")
    axes.set_xticks([0, 0.5, 1, edge], ["0", "0.5", "1", "more"])
    legend(figure, axes, 2)
    return figure


def _trade_off(chart: TradeOff) -> Figure:
    figure, axes = frame("Time against error", 0.7, 1.9, math.ceil(len(chart.series) / 3))
    errors, shares = np.transpose([point for points in chart.series.values() for point in points])
    log_axis(axes, "x", errors.tolist(), "relative error (RMS)", 5)
    log_axis(axes, "y", shares.tolist(), "time over the slowest")
    for (name, points), (colour, marker) in zip(chart.series.items(), cycle(SERIES)):
        across, up = np.transpose(points)
        dots(axes, across, up, colour, marker, label=name)
    legend(figure, axes, 3)
    return figure


def _drift(chart: Drift) -> Figure:
    figure, axes = frame(chart.title, 0.7, 1.9, 0)
    places, values = np.transpose(chart.points)
    log_axis(axes, "y", [values.min(), values.max(), 0.98, 1.02], "over the median")
    rounds = int(places.max()) + 1
    marked = range(0, rounds, math.ceil(rounds / 10))
    axes.set(xlim=(0, rounds), xlabel="round (the line is its median)")
    axes.set_xticks([round + 0.5 for round in marked], [str(round + 1) for round in marked])
    dots(axes, places, values, "faint", "o", markersize=1.6, markeredgewidth=0)
    edges = [*range(0, rounds, math.ceil(rounds / _DRIFT_STEPS)), rounds]
    within = (values[(start <= places) & (places < stop)] for start, stop in pairwise(edges))
    medians = [np.median(found) if found.size else np.nan for found in within]
    axes.stairs(medians, edges, baseline=None, color=PALETTE["blue"], zorder=3)
    return figure


def _heat_map(chart: HeatMap) -> Figure:
    """Draw a sweep's times, with brighter cells for faster settings.

    The colour map ignores the page's light or dark theme, so the cells' text has fixed colours too.
    """
    figure, axes = labelled_frame(chart.title, chart.rows)
    axes.collections[0].remove()  # the horizontal lines that `labelled_frame` drew
    values = np.array(chart.to_winner)
    rows, columns = values.shape
    scale = LogNorm(1, min(max(float(np.nanmax(values, initial=1)), 1.1), _HEAT_LIMIT), clip=True)
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    many = values.size > VECTOR_POINTS
    mesh = axes.pcolormesh(*edges, values, cmap="viridis_r", norm=scale, rasterized=many)
    marked = range(0, columns, math.ceil(columns / _WRITTEN_COLUMNS))
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), xlabel=one_line(chart.axis))
    axes.set_xticks(
        marked, [clipped(one_line(chart.columns[at]), COLUMN_CHARACTERS) for at in marked]
    )
    width_in = axes.get_position().width * WIDTH_IN
    if len(chart.axis) * CHARACTER_IN > width_in + 0.3:  # a centred label would be cut off
        axes.set_xlabel(one_line(chart.axis), loc="right")
    written = columns <= _WRITTEN_COLUMNS and width_in / columns >= _FIGURE_IN
    for (row, column), value in np.ndenumerate(values) if written else ():
        if not math.isnan(value):
            colour = "#fefefe" if scale(value) > 0.5 else "#000000"
            text = f"{value:.2f}" if value < 10 else f"{value:.0f}"
            axes.text(column, row, text, ha="center", va="center", size=7, color=colour)
    for row, column in chart.winners:
        corner = column - 0.5, row - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="#d00000", clip_on=False))
    clipped_top = " or more" if np.nanmax(values, initial=1) > _HEAT_LIMIT else ""
    colour_key(figure, axes, mesh, "1", f"{scale.vmax:.2f}{clipped_top}")
    return figure
