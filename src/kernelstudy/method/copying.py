"""The `copy` baseline: move the bytes that an operator must move, and compute nothing.

Each input is copied to the start of the output nearest to it in size, and wraps around if it is
longer. Bytes for the same place are combined by XOR, so that no read can be left out, and the rest
of the output is zero. An input over 4 times as long as every output is only read. A mutated input
has its bits inverted in place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kernelstudy.method.judging import Finding, wrong_value
from kernelstudy.model import arrays
from kernelstudy.model.arrays import beside, element, first_true, namespace
from kernelstudy.model.dtypes import Array, bits, viewed_as, widened
from kernelstudy.model.problem import Operand, Problem, Read
from kernelstudy.model.rules import CURRENT

_ALIGN = 64  # an input wraps at a multiple of this many bytes (of elements, if `rule` is 1)
_CACHED_SHARE = 16  # weights under 1/16 of the output's size stay in cache, and are not copied
_CHECKED_ELEMENTS = 1 << 25  # the most elements that are checked at once
_MOST_FOLDS = 4  # the most times that an input may wrap; more would leave threads idle

_Run: TypeAlias = tuple[range, int, int]  # (bytes of the output, which input, its first byte)


@dataclass(frozen=True)
class Piece:
    """Bytes `start` to `stop` of one result, and the (input, first byte) pairs XORed into them."""

    result: int | None  # None if the sources are read, and nothing is written
    start: int
    stop: int
    sources: tuple[tuple[int, int], ...]
    inverted: bool = False


def pieces(problem: Problem, rule: int = CURRENT.copy) -> list[Piece]:
    """The pieces that the copy baseline moves. Empty if the problem has no copy baseline."""
    if rule == 1:
        return _end_to_end(problem)
    sizes = [output.size_bytes for output in problem.outputs]
    largest = max((result.size_bytes for result in problem.results), default=0)
    runs: list[list[_Run]] = [[] for _ in sizes]
    only_read = []
    for index, operand in enumerate(problem.inputs):
        count = _read_bytes(operand, largest)
        if not count or index in problem.mutated:
            continue
        roomy = [at for at, size in enumerate(sizes) if count <= _MOST_FOLDS * size]
        if roomy:
            nearest = min(roomy, key=lambda at: max(count / sizes[at], sizes[at] / count))
            runs[nearest] += _wrapped(index, count, sizes[nearest])
        else:
            only_read.append(Piece(None, 0, count, ((index, 0),)))
    written = [piece for at, size in enumerate(sizes) for piece in _cut(at, size, runs[at])]
    for at, index in enumerate(problem.mutated, len(sizes)):
        if size := problem.inputs[index].size_bytes:
            written.append(Piece(at, 0, size, ((index, 0),), inverted=True))
    return written and [*written, *only_read]


def target(problem: Problem, result: int) -> int:
    """The position of result number `result` in the list of all inputs followed by all outputs."""
    count = len(problem.inputs)
    return [*range(count, count + len(problem.outputs)), *problem.mutated][result]


def _read_bytes(operand: Operand, output_bytes: int) -> int:
    count = (operand.size - operand.unread) * operand.itemsize
    return 0 if operand.shared and count * _CACHED_SHARE < output_bytes else count


def _wrapped(index: int, count: int, size: int) -> Iterator[_Run]:
    step = size if count <= size or size < _ALIGN else size - size % _ALIGN
    for first in range(0, count, step):
        yield range(min(step, count - first)), index, first


def _cut(result: int, size: int, runs: Sequence[_Run]) -> Iterator[Piece]:
    edges = sorted({0, size, *(edge for run, _, _ in runs for edge in (run.start, run.stop))})
    for a, b in pairwise(edges):
        sources = tuple((i, first + a - run.start) for run, i, first in runs if a in run)
        yield Piece(result, a, b, sources)


def _end_to_end(problem: Problem) -> list[Piece]:
    """The pieces under version 1 of the copy rule, which older runs use.

    The inputs are laid end to end, and wrap around the only output. All dtypes must have one size.
    """
    itemsizes = {operand.itemsize for operand in (*problem.inputs, *problem.outputs)}
    if len(problem.outputs) != 1 or problem.mutated or len(itemsizes) > 1:
        return []
    size, align, at = problem.outputs[0].size_bytes, _ALIGN * itemsizes.pop(), 0
    runs: list[_Run] = []
    for index, operand in enumerate(problem.inputs if size else ()):
        count, done = _read_bytes(operand, size), 0
        while done < count:
            at = -(-at // align) * align
            at = 0 if at >= size else at
            length = min(count - done, size - at)
            runs.append((range(at, at + length), index, done))
            at, done = at + length, done + length
    return list(_cut(0, size, runs))


def judge_copy(
    problem: Problem, read: Read, result: int, span: range, got: Array, rule: int = CURRENT.copy
) -> Finding:
    """Check the elements `span` of one result against the copy, bit for bit."""
    finding, step = Finding(), _CHECKED_ELEMENTS
    for at in range(0, len(span), step):
        part, found = span[at : at + step], got[at : at + step]
        wanted = _copied(problem, read, result, part, found, rule)
        if wrong := arrays.count(differs := bits(found) != bits(wanted)):
            first = first_true(differs)
            values = (widened(element(array, first))[0] for array in (found, wanted))
            fault = wrong_value(problem.results[result], part.start + first, *values)
            finding = finding.then(Finding(np.inf, len(part), wrong, fault))
        else:
            finding = finding.then(Finding(0.0, len(part)))
    return finding


def _copied(
    problem: Problem, read: Read, result: int, span: range, like: Array, rule: int
) -> Array:
    xp, low, high = namespace(like), span.start * like.itemsize, span.stop * like.itemsize
    wanted: Array = xp.zeros(high - low, dtype=xp.uint8, device=like.device)
    for piece in pieces(problem, rule):
        start, stop = max(piece.start, low), min(piece.stop, high)
        if piece.result == result and start < stop:
            part = wanted[start - low : stop - low]
            part[:] = 0xFF if piece.inverted else 0
            for index, first in piece.sources:
                source = _bytes(problem, read, index, first + start - piece.start, len(part))
                part ^= beside(like, source)
    return wanted.view(like.dtype)


def judge_whole_copy(
    problem: Problem, read: Read, results: Sequence[Array], rule: int = CURRENT.copy
) -> Finding:
    """Check every whole result against the copy, and return the worst finding."""
    found = (judge_copy(problem, read, at, range(len(x)), x, rule) for at, x in enumerate(results))
    return max(found, key=lambda finding: finding.worst)


def _bytes(problem: Problem, read: Read, index: int, first: int, count: int) -> Array:
    item = problem.inputs[index].itemsize
    values = read(index, range(first // item, -(-(first + count) // item)))
    return viewed_as(values, "uint8")[first % item :][:count]
