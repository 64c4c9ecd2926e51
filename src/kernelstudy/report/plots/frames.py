"""What all plots share: a figure as wide as one column of a paper, its axes, and a legend."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory as blended

from kernelstudy.report.document import one_line
from kernelstudy.report.formats.page import PALETTE
from kernelstudy.report.wording import clipped

WIDTH_IN, _ROW_IN, CHARACTER_IN = 3.8, 0.17, 0.062
_LABEL_CHARACTERS, _LEGEND_CHARACTERS = 36, 16
VECTOR_POINTS = 300  # a series with more points than this is rasterized, to keep files small
SERIES = [("blue", "o"), ("orange", "s"), ("green", "^"), ("purple", "v"), ("faint", "D")]


def frame(title: str, left_in: float, height_in: float, legend_rows: int) -> tuple[Figure, Axes]:
    """An empty figure with fixed margins, since a layout engine would double the drawing time."""
    top_in, bottom_in, right_in = 0.3 + 0.17 * legend_rows, 0.42, 0.16
    total_in = height_in + top_in + bottom_in
    figure = Figure(figsize=(WIDTH_IN, total_in))
    width = (WIDTH_IN - left_in - right_in) / WIDTH_IN
    axes = figure.add_axes((left_in / WIDTH_IN, bottom_in / total_in, width, height_in / total_in))
    axes.yaxis.set_label_coords(0.16 / WIDTH_IN, 0.5, blended(figure.transFigure, axes.transAxes))
    heading = clipped(one_line(title), 44)
    figure.text(0.01, 1 - 0.05 / total_in, heading, va="top", size=10)
    return figure, axes


def labelled_frame(title: str, labels: Sequence[str]) -> tuple[Figure, Axes]:
    """A frame with a row for each label. Labels are text, which draws much faster than ticks."""
    labels = [_elided(one_line(label)) for label in labels]
    left_in = 0.15 + CHARACTER_IN * max(map(len, labels))
    figure, axes = frame(title, left_in, _ROW_IN * (len(labels) + 1), 1)
    axes.set(yticks=[], ylim=(len(labels), -1))
    place = axes.get_yaxis_transform()
    for row, label in enumerate(labels):
        axes.text(-0.02, row, label, transform=place, ha="right", va="center", size=7.5)
    axes.hlines(
        range(len(labels)), 0, 1, transform=place, color=PALETTE["rule"], linewidth=0.4, zorder=0
    )
    return figure, axes


def _elided(label: str) -> str:
    """Shorten a long label in the middle, since labels differ at both ends."""
    half = _LABEL_CHARACTERS // 2
    return label if len(label) <= _LABEL_CHARACTERS else f"{label[: half - 1]}…{label[-half:]}"


def legend(figure: Figure, axes: Axes, columns: int) -> None:
    top = 1 - 0.2 / figure.get_figheight()
    handles, names = axes.get_legend_handles_labels()
    labels = [clipped(one_line(name), _LEGEND_CHARACTERS) for name in names]
    figure.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(0, top), ncols=columns, borderaxespad=0
    )


def log_axis(
    axes: Axes, which: Literal["x", "y"], values: Sequence[float], label: str, ticks: int = 6
) -> None:
    """A logarithmic axis with round, plainly written ticks, however little it spans."""
    pad = max((max(values) / min(values)) ** 0.06, 1.01)
    low, high = min(values) / pad, max(values) * pad
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    choices = [
        *([1 + step * n for n in range(-9, 10)] for step in (0.01, 0.02, 0.05, 0.1)),
        *(
            [m * 10.0**decade for decade in decades for m in multiples]
            for multiples in ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 3, 5), (1, 2, 5), (1, 3))
        ),
        *([10.0**d for d in decades if d % step == 0] for step in (1, 2, 3, 6, len(decades))),
    ]
    covering = (c for i, c in enumerate(choices) if i > 3 or c[0] <= low <= high <= c[-1])
    inside = ([tick for tick in choice if low <= tick <= high] for choice in covering)
    marks = next(found for found in inside if len(found) <= ticks)
    for end in (min(values), max(values)) if len(marks) < 2 else ():  # a scale needs 2 ticks
        if all(abs(math.log(end / mark)) > math.log(high / low) / 3 for mark in marks):
            marks.append(float(f"{end:.{2 if pad > 1.03 else 3}g}"))
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low, high), f"{which}label": label})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks([], minor=True)
    axis.set_ticks(marks, [f"{mark:g}" for mark in marks])
    axis.grid(True)


def dots(axes: Axes, x: Any, y: Any, colour: str, marker: str, **options: Any) -> None:
    many = len(x) > VECTOR_POINTS
    axes.plot(x, y, linestyle="", marker=marker, color=PALETTE[colour], rasterized=many, **options)


def colour_key(figure: Figure, axes: Axes, mesh: QuadMesh, low: str, high: str) -> None:
    box, inch = axes.get_position(), 1 / figure.get_figheight()
    key = figure.add_axes((box.x0, box.y1 + 0.04 * inch, box.width, 0.05 * inch))
    figure.colorbar(mesh, key, orientation="horizontal", ticks=[]).minorticks_off()
    key.text(0, 1.5, low, transform=key.transAxes, size=7)
    key.text(1, 1.5, high, transform=key.transAxes, size=7, ha="right")
