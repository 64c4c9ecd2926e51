"""Hold results against an operator's float64 reference, within its error bound."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kernelstudy.base.hashing import array_hash, document_hash
from kernelstudy.method.judging import Expected, Finding
from kernelstudy.model.dtypes import Array, widened
from kernelstudy.model.problem import Problem, Read
from kernelstudy.operators.definition import Bounded, Operator, Rows

_CHUNK_ELEMENTS = 1 << 18


class Oracle:
    """The reference for one problem and one set of inputs. Shared inputs are read once, here.

    Without independent rows, every check needs the whole reference, so `cache` keeps each one.
    """

    def __init__(
        self, operator: Operator, problem: Problem, read: Read, cache: Path | None = None
    ) -> None:
        self.problem, self.read = problem, read
        self._reference = operator.reference
        self._cache = cache if problem.rows == 1 else None
        self._shared = {
            index: widened(read(index, operand.whole)).reshape(operand.shape)
            for index, operand in enumerate(problem.inputs)
            if operand.shared
        }

    def rows(self, index: range, read: Read | None = None) -> Rows:
        """The inputs of some rows; `read` gives other values for those that split by rows."""
        problem, read = self.problem, read or self.read
        inputs = tuple(
            self._shared[place]
            if operand.shared
            else widened(read(place, problem.span(operand, index))).reshape(len(index), -1)
            for place, operand in enumerate(problem.inputs)
        )
        return Rows(problem, index, inputs)

    def expect(self, rows: Rows) -> list[Expected]:
        """Of each result."""
        pairs = zip(self.problem.results, self._bounded(rows), strict=True)
        return [
            Expected(result, self.problem.span(result, rows.index).start, *map(np.ravel, bounded))
            for result, bounded in pairs
        ]

    def verify(
        self, candidates: Sequence[Sequence[Array]], limits: Sequence[Array] = ()
    ) -> list[Finding]:
        """Judge each candidate's whole flat results, computing the reference once for all.

        `limits` has an array of [2, size] for each result, which gets its low and high limits.
        """

        def chunk(index: range) -> list[Finding]:
            expected = self.expect(self.rows(index))
            for one, ends in zip(expected, limits, strict=False):
                ends[:, one.span.start : one.span.stop] = one.limits()
            return [
                judge(
                    expected, [a[e.start : e.span.stop] for a, e in zip(c, expected, strict=True)]
                )
                for c in candidates
            ]

        findings = [Finding()] * len(candidates)
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            for later in pool.map(chunk, self.chunks() if candidates or limits else ()):
                findings = [a.then(b) for a, b in zip(findings, later, strict=True)]
        return findings

    def chunks(self) -> Iterator[range]:
        count, step = self.problem.rows, max(1, _CHUNK_ELEMENTS // self.problem.row_width)
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def _bounded(self, rows: Rows) -> Sequence[Bounded]:
        if not self._cache:
            return self._computed(rows)
        name = document_hash([self.problem, array_hash(*rows.inputs)])
        kept = self._cache / f"reference-{name}.npz"
        if kept.exists():
            with np.load(kept) as stored:
                arrays = list(stored.values())
            return list(zip(arrays[::2], arrays[1::2], strict=True))
        found, partial = self._computed(rows), kept.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, *(array for pair in found for array in pair))
        partial.replace(kept)
        return found

    def _computed(self, rows: Rows) -> Sequence[Bounded]:
        with np.errstate(all="ignore"):
            return self._reference(rows)


def judge(expected: Sequence[Expected], results: Sequence[Array]) -> Finding:
    """`results` holds the elements that each of `expected` is about."""
    finding = Finding()
    for one, got in zip(expected, results, strict=True):
        finding = finding.then(one.judge(got))
    return finding
