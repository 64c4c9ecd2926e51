"""Put a class of hard input into the rows that reach each path of a kernel."""

from collections.abc import Iterator
from dataclasses import replace

from kernelstudy.model.dtypes import narrowed, widened
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.operator import HardClass, Rows

_END_ELEMENTS, _END_ROWS = 1024, 4
_TILE_ROWS, _MIDDLE_ROWS = 33, 1057  # one more than a tile, and than 33 tiles
_MIDDLE_ELEMENTS, _MOST_ELEMENTS = 1 << 18, 1 << 21


def windows(problem: Problem, patterns: int) -> list[range]:
    """The first rows, whole tiles of the main loop, and the remainder; or else every row."""
    total, width = problem.rows, problem.row_width
    end = max(patterns, _END_ROWS, _END_ELEMENTS // width)
    tile = min(_TILE_ROWS, _MOST_ELEMENTS // width)
    middle = max(end, tile, min(_MIDDLE_ROWS, _MIDDLE_ELEMENTS // width))
    if total <= middle + 2 * end:
        return [range(total)]
    start = (total - middle) // 2
    return [range(end), range(start, start + middle), range(total - end, total)]


def hard_rows(oracle: Oracle, hard: HardClass) -> Iterator[Rows]:
    """One for each call that the class takes, with values that the inputs' dtypes can hold."""
    problem = oracle.problem
    period = hard.patterns | 1  # odd, so that a pattern moves through the places in a tile
    for window in windows(problem, hard.patterns):
        for first in range(0, hard.patterns, len(window)):
            rows = oracle.rows(window)
            rows = replace(rows, inputs=tuple(array.copy() for array in rows.inputs))
            hard.edit(rows, [(first + row) % period % hard.patterns for row in range(len(window))])
            pairs = zip(rows.inputs, problem.inputs, strict=True)
            yield replace(rows, inputs=tuple(widened(narrowed(a, x.dtype)) for a, x in pairs))
