"""The copy limit: move the bytes that an operator must move, and compute nothing.

The inputs' elements are laid end to end, wrapping around the output. Where several land on one
place they are folded by XOR, so that no read can be left out; where none does, it gets zero.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelstudy.method.judging import Finding, wrong_value
from kernelstudy.model.dtypes import Array, bits, widened
from kernelstudy.model.problem import Problem, Read

_ALIGN = 64  # elements; each input starts on a vector's edge
_CACHED_SHARE = 16  # weights under this share of the output stay in cache, and are left out


@dataclass(frozen=True)
class Piece:
    """The output's elements `start` to `stop`, and their (input, first element) sources."""

    start: int
    stop: int
    sources: tuple[tuple[int, int], ...]


def why_no_copy(problem: Problem) -> str:
    if len(problem.outputs) != 1 or problem.mutated or not problem.outputs[0].size:
        return "the copy fills one output, and this operator has other results"
    if len({operand.itemsize for operand in (*problem.inputs, *problem.outputs)}) > 1:
        return "the copy moves elements of one size, and this operator's differ"
    return ""


def pieces(problem: Problem) -> list[Piece]:
    size, at = problem.outputs[0].size, 0
    runs: list[tuple[range, int, int]] = []
    for index, operand in enumerate(problem.inputs):
        count = operand.size - operand.unread
        done = count if operand.shared and count * _CACHED_SHARE < size else 0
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


def judge_copy(problem: Problem, read: Read, span: range, got: Array) -> Finding:
    """Hold the output's elements `span` against the copy, bit for bit."""
    wanted = np.zeros(len(span), got.dtype)
    for piece in pieces(problem):
        start, stop = max(piece.start, span.start), min(piece.stop, span.stop)
        for index, first in piece.sources if start < stop else ():
            source = range(first + start - piece.start, first + stop - piece.start)
            bits(wanted)[start - span.start : stop - span.start] ^= bits(read(index, source))
    differs = bits(got) != bits(wanted)
    if not differs.any():
        return Finding(0.0, len(span))
    at = int(differs.argmax())
    values = (widened(array[at : at + 1])[0] for array in (got, wanted))
    fault = wrong_value(problem.outputs[0], span.start + at, *values)
    return Finding(np.inf, len(span), int(differs.sum()), fault)
