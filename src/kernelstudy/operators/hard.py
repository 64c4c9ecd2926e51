"""Hard inputs: the classes that operators share, and how a class becomes rows of a problem."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelstudy.method.seeded import timed_inputs
from kernelstudy.model.dtypes import DTYPES, Array
from kernelstudy.operators.definition import HardClass, Operator, Rows, Shape
from kernelstudy.operators.oracle import Oracle, reader

# An elementwise row is one element: repeat its patterns so that they reach every lane.
_ELEMENTWISE_ROWS = 1024
EDGE_PATTERNS = 16


def hard_rows(oracle: Oracle, hard: HardClass) -> Iterator[Rows]:
    """A class's patterns as the last rows of the problem, in as many turns as that takes.

    The last rows end at the end of the buffers, and are the ones that a causal mask hides least.
    """
    op, dtype = oracle.op, DTYPES[oracle.dtype]
    total = op.row_count(oracle.shape)
    count = min(total, _ELEMENTWISE_ROWS if op.elementwise else hard.patterns)
    for first in range(0, hard.patterns, count):
        rows = oracle.rows(range(total - count, total))
        rows = replace(rows, inputs=tuple(array.copy() for array in rows.inputs))
        for row in range(count):
            hard.edit(rows, row, (first + row) % hard.patterns)
        stored = (array.astype(np.float32).astype(dtype) for array in rows.inputs)
        yield replace(rows, inputs=tuple(array.astype(np.float64) for array in stored))


def hard_cases(op: Operator, shape: Shape, dtype: str) -> Iterator[tuple[str, list[Array]]]:
    """Every class, as whole inputs."""
    base = timed_inputs(op, shape, dtype, "hard")
    oracle = Oracle(op, shape, dtype, reader(base))
    for hard in op.hard:
        for rows in hard_rows(oracle, hard):
            inputs = [array.copy() for array in base]
            for index, array in enumerate(inputs):
                span = op.input_span(shape, index, rows.index)
                array.reshape(-1)[span.start : span.stop] = rows.inputs[index].reshape(-1)
            yield hard.name, inputs


def edge_column(width: int, pattern: int) -> int:
    """First, last, and each side of the first and last edges of vectors and blocks."""
    edges = [8, 32, 1024, *((width - 1) // size * size for size in (8, 16, 256, 4096))]
    columns = [0, width - 1, *(edge - side for edge in edges for side in (0, 1))]
    return columns[pattern] % width


def scaled(name: str, *factors: float) -> HardClass:
    """The first input times each factor, as far as float16 can hold it."""

    def edit(rows: Rows, row: int, pattern: int) -> None:
        factor = factors[pattern]
        rows.inputs[0][row] *= np.clip(factor, 1e-6, 1e3) if rows.dtype == "float16" else factor

    return HardClass(name, len(factors), edit)


def filled(name: str, *values: float) -> HardClass:
    def edit(rows: Rows, row: int, pattern: int) -> None:
        rows.inputs[0][row] = values[pattern]

    return HardClass(name, len(values), edit)


def spiked(
    height: Callable[[int], float], width_of: Callable[[Rows, int], int] | None = None
) -> HardClass:
    """One value that decides the row's result, at each edge of the columns that count."""

    def edit(rows: Rows, row: int, pattern: int) -> None:
        width = width_of(rows, row) if width_of else rows.shape[-1]
        rows.inputs[0][row, edge_column(width, pattern)] = height(width)

    return HardClass("edge", EDGE_PATTERNS, edit)


def _offset(rows: Rows, row: int, pattern: int) -> None:
    x = rows.inputs[0][row]
    if pattern < 4:
        x += (1e3, -1e3, 1e4, -1e4)[pattern]
    else:
        x[:3] = ((1000, 1001, 1002), (-1e4, 0, 1e4))[pattern - 4][: len(x)]
        x[3:] += (1001, 0)[pattern - 4]


LARGE = scaled("large", 300, 1e11)
TINY = scaled("tiny", 3e-3, 1e-15)
OFFSET = HardClass("offset", 6, _offset)
# Few significant bits: a plain sum of equal terms would otherwise round the same way each time.
CONSTANT = filled("constant", 1, -0.5, 256)
ZERO = filled("zero", 0)

_TAIL = (0.01, 0.3, 0.75, 1.5, 3, 4.5, 6, 9, 12, 20, 41, 60, 88, 90, 110, 300)
TAILS = filled("tails", 0, *_TAIL, *(-value for value in _TAIL))

ROW_CLASSES = (LARGE, TINY, OFFSET, CONSTANT, ZERO)
ACTIVATION_CLASSES = (LARGE, TINY, ZERO, TAILS)
