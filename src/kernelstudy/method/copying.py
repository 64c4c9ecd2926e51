"""The copy limit: move the bytes that an operator must move, and compute nothing.

The inputs' elements are laid end to end, wrapping around the output. Where several land on one
place they are folded by XOR, so that no read can be left out; where none does, it gets zero.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelstudy.model.dtypes import DTYPES, Array, bits
from kernelstudy.operators.definition import Operator, Shape
from kernelstudy.operators.oracle import Finding, ReadInput

_ALIGN = 64  # elements; each input starts on a vector's edge
_CACHED_SHARE = 16  # weights under this share of the output stay in cache, and are left out


@dataclass(frozen=True)
class Piece:
    """The output's elements `start` to `stop`, and their (input, first element) sources."""

    start: int
    stop: int
    sources: tuple[tuple[int, int], ...]


def pieces(op: Operator, shape: Shape) -> list[Piece]:
    size, at = math.prod(op.output_shape(shape)), 0
    runs: list[tuple[range, int, int]] = []
    for index, count in enumerate(op.elements_read(shape)):
        done = count if op.operands[index].shared and count * _CACHED_SHARE < size else 0
        while done < count:
            at = -(-at // _ALIGN) * _ALIGN
            at = 0 if at >= size else at
            length = min(count - done, size - at)
            runs.append((range(at, at + length), index, done))
            at, done = at + length, done + length
    edges = sorted({0, size, *(edge for run, _, _ in runs for edge in (run.start, run.stop))})
    return [
        Piece(a, b, tuple((i, first + a - run.start) for run, i, first in runs if a in run))
        for a, b in pairwise(edges)
    ]


def judge_copy(
    op: Operator, shape: Shape, dtype: str, read: ReadInput, span: range, got: Array
) -> Finding:
    """Hold the output's elements `span` against the copy, bit for bit."""
    wanted = np.zeros(len(span), DTYPES[dtype])
    for piece in pieces(op, shape):
        start, stop = max(piece.start, span.start), min(piece.stop, span.stop)
        for index, first in piece.sources if start < stop else ():
            source = range(first + start - piece.start, first + stop - piece.start)
            bits(wanted)[start - span.start : stop - span.start] ^= bits(read(index, source))
    differs = bits(got) != bits(wanted)
    if not differs.any():
        return Finding(0.0)
    at = int(differs.argmax())
    where = tuple(map(int, np.unravel_index(span.start + at, op.output_shape(shape))))
    return Finding(np.inf, where, float(got[at]), float(wanted[at]))
