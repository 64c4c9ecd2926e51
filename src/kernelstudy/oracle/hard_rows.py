"""Write an edge case's values into the rows that reach each code path of a kernel.

An edge case, or *class* (`HardClass`), has one or more *patterns*: kinds of row, such as a spike in
the first or the last column. A *window* is a range of rows that gets these *hard* values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from kernelstudy.model.arrays import copied
from kernelstudy.model.dtypes import narrowed, widened
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.memory import most_rows
from kernelstudy.oracle.operator import HardClass, LeftOut, Rows

_Call: TypeAlias = tuple[list[range], Sequence[int]]  # one call's rows, and each row's pattern

_END_ELEMENTS, _END_ROWS = 1024, 4
_TILE_ROWS, _MIDDLE_ROWS = 33, 1057  # one more than 1 and 33 tiles of 32 rows
_MIDDLE_ELEMENTS = 1 << 18


def windows(problem: Problem, patterns: int) -> list[range]:
    """The rows that get hard values: the first, the last, and whole tiles in the middle.

    They reach a kernel's start, main loop and remainder. In a small case, all rows get them.
    """
    total, width = problem.rows, problem.row_width
    end = max(patterns, _END_ROWS, _END_ELEMENTS // width)
    middle = max(end, _TILE_ROWS, min(_MIDDLE_ROWS, _MIDDLE_ELEMENTS // width))
    if total <= middle + 2 * end:
        return [range(total)]
    start = (total - middle) // 2
    return [range(end), range(start, start + middle), range(total - end, total)]


def hard_rows(oracle: Oracle, hard: HardClass) -> Iterator[Rows]:
    """Yield the edited rows for each call that the class needs; none if it does not apply."""
    # A shipped operator (`is_derived`) may depend on a row's position, as a causal mask does, so
    # one row's expected result does not hold elsewhere. Other operators' rows have been tested to
    # be independent of their position.
    may_repeat = not (oracle.operator.reference.is_derived or hard.everywhere)
    for edited in hard.turns(oracle.problem):
        for (index, *repeats), patterns in (_repeated if may_repeat else _parts)(oracle, hard):
            inputs = tuple(map(copied, oracle.rows(index).inputs))
            rows = Rows(oracle.problem, index, inputs, edited, tuple(repeats))
            try:
                yield _edited(oracle, hard, rows, patterns)
            except LeftOut:
                # A class that edits every row may still apply to later ones.
                if not hard.everywhere:
                    break
            del rows, inputs  # free them before the next call's are made


def _parts(oracle: Oracle, hard: HardClass) -> Iterator[_Call]:
    """Yield calls that put every pattern in every window, each of at most `most_rows` rows."""
    period = hard.patterns | 1  # odd, so that each pattern falls on every row of a 2^n-row tile
    step = most_rows(oracle.problem, oracle.device)
    for window in windows(oracle.problem, hard.patterns):
        for first in range(0, hard.patterns, len(window)):
            patterns = [(first + row) % period % hard.patterns for row in range(len(window))]
            for start in range(0, len(window), step):
                yield [window[start : start + step]], patterns[start : start + step]


def _repeated(oracle: Oracle, hard: HardClass) -> Iterator[_Call]:
    """Yield a call for each pattern, which repeats one block of rows through all windows.

    The block's bound then has to be measured only once.
    """
    total, found = oracle.problem.rows, windows(oracle.problem, hard.patterns)
    length = min(most_rows(oracle.problem, oracle.device), max(map(len, found)))
    length = total if length == total else min(length, total // 2)
    starts = {row - row % length for window in found for row in window}
    starts = {start for start in starts if start + 2 * length <= total} | {total - length}
    for pattern in range(hard.patterns):
        yield [range(start, start + length) for start in sorted(starts)], [pattern] * length


def _edited(oracle: Oracle, hard: HardClass, rows: Rows, patterns: Sequence[int]) -> Rows:
    """Apply the class to the rows, and round the new values to the inputs' dtypes."""
    rows = replace(rows, unchecked=hard.edit(rows, patterns) or ())
    if not oracle.operator.reference.is_derived:  # its rows are in those dtypes already
        return rows
    pairs = zip(rows.inputs, oracle.problem.inputs, strict=True)
    return replace(rows, inputs=tuple(widened(narrowed(a, x.dtype)) for a, x in pairs))
