"""The edge cases (*hard classes*) that shipped operators share.

A class overwrites rows of an input. Its *patterns* are its kinds of row, such as one per factor.
"""

from collections.abc import Callable, Sequence

from kernelstudy.model.arrays import beside
from kernelstudy.model.dtypes import is_float
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.operator import HardClass, Rows

EDGE_PATTERNS = 16
# Factors for consecutive elements. Their count is odd, so each reaches every lane of a SIMD vector.
_MIXED = (300, 1, 3e-3, 0, 1)


def by_row(name: str, patterns: int, edit: Callable[[Rows, int, int], None]) -> HardClass:
    """A class that edits one row at a time, with `edit(rows, row, pattern)`."""

    def edit_each(rows: Rows, chosen: Sequence[int]) -> None:
        for row, pattern in enumerate(chosen):
            edit(rows, row, pattern)

    return HardClass(name, patterns, edit_each)


def edge_column(width: int, pattern: int) -> int:
    """The column for a pattern: the first, the last, or one beside a vector's or block's edge."""
    edges = [8, 32, 1024, *((width - 1) // size * size for size in (8, 16, 256, 4096))]
    columns = [0, width - 1, *(edge - side for edge in edges for side in (0, 1))]
    return columns[pattern] % width


def scaled(name: str, *factors: float) -> HardClass:
    """A class that scales the first input by each factor, clipped to [1e-6, 1e3] for float16."""

    def edit(rows: Rows, row: int, pattern: int) -> None:
        factor = factors[pattern]
        rows.inputs[0][row] *= min(max(factor, 1e-6), 1e3) if rows.dtype == "float16" else factor

    return by_row(name, len(factors), edit)


def filled(name: str, *values: float) -> HardClass:
    def edit(rows: Rows, row: int, pattern: int) -> None:
        rows.inputs[0][row] = values[pattern]

    return by_row(name, len(values), edit)


def of_labels(place: int, ignored: int) -> tuple[HardClass, ...]:
    """The classes for the input at `place`, which holds a label for each row."""

    def at_an_edge(rows: Rows, row: int, pattern: int) -> None:
        rows.inputs[place][row] = edge_column(rows.shape[-1], pattern)

    def some_ignored(rows: Rows, row: int, pattern: int) -> None:
        if pattern == 0:
            rows.inputs[place][row] = ignored

    def all_ignored(rows: Rows, patterns: Sequence[int]) -> None:
        """Ignore every label, so that a kernel which divides by the count of labels gives NaN."""
        rows.inputs[place][...] = ignored

    return (
        by_row("edge", EDGE_PATTERNS, at_an_edge),
        by_row("ignored", 2, some_ignored),
        HardClass("all-ignored", 1, all_ignored, everywhere=True, words="only the ignored label"),
    )


def spiked(
    height: Callable[[int], float], width_of: Callable[[Rows, int], int] | None = None
) -> HardClass:
    """A class that puts one dominant value in each row, at a column from `edge_column`."""

    def edit(rows: Rows, row: int, pattern: int) -> None:
        width = width_of(rows, row) if width_of else rows.shape[-1]
        rows.inputs[0][row, edge_column(width, pattern)] = height(width)

    return by_row("edge", EDGE_PATTERNS, edit)


def _later_floats(problem: Problem) -> list[tuple[int, ...]]:
    return [(at,) for at, x in enumerate(problem.inputs) if at and is_float(x.dtype) and x.size > 1]


def _mixed(rows: Rows, patterns: Sequence[int]) -> None:
    for place in rows.edited:
        values = rows.inputs[place].reshape(-1)
        for start, factor in enumerate(_MIXED):
            values[start :: len(_MIXED)] *= factor


def _offset(rows: Rows, row: int, pattern: int) -> None:
    x = rows.inputs[0][row]
    if pattern < 4:
        x += (1e3, -1e3, 1e4, -1e4)[pattern]
    else:
        x[:3] = beside(x, ((1000.0, 1001.0, 1002.0), (-1e4, 0, 1e4))[pattern - 4][: len(x)])
        x[3:] += (1001, 0)[pattern - 4]


LARGE = scaled("large", 300, 1e11)
TINY = scaled("tiny", 3e-3, 1e-15)
OFFSET = by_row("offset", 6, _offset)
# These values have few significant bits, so their sums are exact. A sum of other equal terms would
# round the same way at each step, and its error would grow linearly.
CONSTANT = filled("constant", 1, -0.5, 256)
ZERO = filled("zero", 0)
# The other classes edit the first input. This one edits each later float input in turn.
MIXED = HardClass("mixed", 1, _mixed, _later_floats, words="large, tiny and zero values")

_TAIL = (0.01, 0.3, 0.75, 1.5, 3, 4.5, 6, 9, 12, 20, 41, 60, 88, 90, 110, 300)
TAILS = filled("tails", 0, *_TAIL, *(-value for value in _TAIL))

ROW_CLASSES = (LARGE, TINY, OFFSET, CONSTANT, ZERO)
ACTIVATION_CLASSES = (LARGE, TINY, ZERO, TAILS)
