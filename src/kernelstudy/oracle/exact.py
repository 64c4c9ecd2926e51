"""Hold results against an operator's float64 reference, within its error bound."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kernelstudy.base.hashing import array_hash, document_hash
from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.method.judging import Expected, Finding
from kernelstudy.model.arrays import flat
from kernelstudy.model.dtypes import Array, ulp, widened
from kernelstudy.model.problem import Problem, Read
from kernelstudy.model.records import Fault
from kernelstudy.oracle.operator import Bounded, Operator, Rows

_CHUNK_ELEMENTS, _GPU_CHUNK_ELEMENTS = 1 << 18, 1 << 24
_MOST_THREADS, _THREAD_BYTES = 16, 256  # for each element of its chunk, with room to spare
_Sums: TypeAlias = dict[int, Bounded]  # of the shared outputs, by their places


class Oracle:
    """The reference for one problem and one set of inputs. Shared inputs are read once.

    `cache` keeps whatever takes every row to compute: a sum over them, or all results where the
    rows are not independent.
    """

    def __init__(
        self, operator: Operator, problem: Problem, read: Read, cache: Path | None = None
    ) -> None:
        self.problem, self.read = problem, read
        self.operator, self._cache = operator, cache
        self._summed = [place for place, result in enumerate(problem.results) if result.shared]
        self._sums: _Sums = {}

    @cached_property
    def _shared(self) -> dict[int, Array]:
        return {
            index: widened(self.read(index, operand.whole)).reshape(operand.shape)
            for index, operand in enumerate(self.problem.inputs)
            if operand.shared
        }

    def rows(self, index: range, read: Read | None = None) -> Rows:
        """The inputs of some rows; `read` gives other values for those that split by rows."""
        problem, read = self.problem, read or self.read
        if self.operator.given:
            whole = (read(at, x.whole).reshape(x.shape) for at, x in enumerate(problem.inputs))
            return Rows(problem, index, tuple(whole))
        inputs = tuple(
            self._shared[place]
            if operand.shared
            else widened(read(place, problem.span(operand, index))).reshape(len(index), -1)
            for place, operand in enumerate(problem.inputs)
        )
        return Rows(problem, index, inputs)

    def expect(self, rows: Rows) -> list[Expected]:
        """Of each result. Nothing is expected of a sum over all rows, unless these are all."""
        return self._expected(rows.index, self._bounded(rows))

    def expect_ends(self, index: range, name: str, read: Read | None = None) -> list[Expected]:
        """Of each of `Problem.ends`, result by result. They are kept under the inputs' `name`."""
        problem = self.problem
        places = [
            (at, span) for at, x in enumerate(problem.results) for span in problem.ends(x, index)
        ]

        def compute() -> list[Bounded]:
            rows = self.rows(index, read)
            whole = self._expected(index, self._computed(rows) if read else self._bounded(rows))
            return [(one.exact, one.bound) for at, span in places for one in [whole[at].part(span)]]

        found = zip(
            places, self._kept("ends", [name, index.start, index.stop], compute), strict=True
        )
        return [Expected(problem.results[at], span.start, *pair) for (at, span), pair in found]

    def is_confirmed(self, expected: Sequence[Expected]) -> bool:
        """Whether the CPU agrees on the first row, of which `expected` must hold all."""
        assert self.operator.on_the_cpu
        exact = self.operator.on_the_cpu(self.rows(range(1)))
        first = [one.part(self.problem.span(one.operand, range(1))) for one in expected]
        return judge(first, [np.ravel(part) for part in exact]).ok

    def expect_at(self, place: int, span: range) -> Expected:
        """Of some flat elements of one result, on the oracle's own inputs."""
        result = self.problem.results[place]
        if not span:
            return Expected(result, span.start, np.empty(0), np.empty(0))
        if result.shared:
            return self._of_sum(place, self._all_sums()[place]).part(span)
        width = result.size // self.problem.rows
        rows = range(span.start // width, -(-span.stop // width))
        return self.expect(self.rows(rows))[place].part(span)

    def judge(self, rows: Rows, expected: Sequence[Expected], results: Sequence[Array]) -> Finding:
        """`results` holds the elements that belong to `rows`."""
        finding, accept = judge(expected, results), self.operator.accept
        if (
            accept
            and self.problem.accepts
            and not accept(rows, results, [e.exact for e in expected])
        ):
            fault = Fault("wrong", "wrong output: the operator's accept(...) refuses it")
            return Finding(np.inf, first=fault)
        return finding

    def verify(
        self, candidates: Sequence[Sequence[Array]], limits: Sequence[Array] = ()
    ) -> list[Finding]:
        """Judge each candidate's whole flat results, computing the reference once for all.

        `limits` has an array of [2, size] for each result, which gets its low and high limits.
        """

        def chunk(index: range) -> tuple[list[Finding], _Sums]:
            rows = self.rows(index)
            expected = self._expected(index, bounded := self._bounded(rows))
            for one, ends in zip(expected, limits, strict=False):
                ends[:, one.span.start : one.span.stop] = one.limits()
            spans = [slice(one.start, one.span.stop) for one in expected]
            parts = ([a[span] for a, span in zip(c, spans, strict=True)] for c in candidates)
            found = [self.judge(rows, expected, part) for part in parts]
            return found, {place: bounded[place] for place in self._summed}

        findings, sums, chunks = [Finding()] * len(candidates), _Sums(), list(self.chunks())
        fitting = usable_memory_bytes() // (_THREAD_BYTES * len(chunks[0]) * self.problem.row_width)
        with ThreadPoolExecutor(max(1, min(_MOST_THREADS, os.cpu_count() or 1, fitting))) as pool:
            each = pool.map if len(chunks) > 1 else map  # torch's device and stream are a thread's
            for later, parts in each(chunk, chunks if candidates or limits else ()):
                findings = [a.then(b) for a, b in zip(findings, later, strict=True)]
                sums = _added(sums, parts)
        self._sums = sums or self._sums
        for place in sums if len(chunks) > 1 else ():
            one = self._of_sum(place, sums[place])
            if limits:
                limits[place][:] = one.limits()
            findings = [
                f.then(one.judge(c[place])) for f, c in zip(findings, candidates, strict=True)
            ]
        return findings

    def chunks(self) -> Iterator[range]:
        elements = _CHUNK_ELEMENTS if self.problem.oracle_device == "cpu" else _GPU_CHUNK_ELEMENTS
        count, step = self.problem.rows, max(1, elements // self.problem.row_width)
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def _expected(self, index: range, bounded: Sequence[Bounded]) -> list[Expected]:
        found = []
        for place, (result, pair) in enumerate(zip(self.problem.results, bounded, strict=True)):
            span = self.problem.span(result, index)
            if not result.shared:
                found.append(Expected(result, span.start, *map(flat, pair)))
            elif span:
                found.append(self._of_sum(place, pair))
            else:
                found.append(Expected(result, 0, np.empty(0), np.empty(0)))
        return found

    def _of_sum(self, place: int, total: Bounded) -> Expected:
        """Only the whole sum is rounded to its dtype."""
        result, (exact, bound) = self.problem.results[place], map(np.ravel, total)
        return Expected(result, 0, exact, bound + ulp(exact, result.dtype))

    def _all_sums(self) -> _Sums:
        def compute() -> list[Bounded]:
            sums = _Sums()
            for index in () if self._sums else self.chunks():
                bounded = self._computed(self.rows(index))
                sums = _added(sums, {place: bounded[place] for place in self._summed})
            return list((sums or self._sums).values())

        # Inputs that have a sum come from a seed or a file, and the first rows tell which.
        found = self._kept("sums", array_hash(*self.rows(next(self.chunks())).inputs), compute)
        self._sums = dict(zip(self._summed, found, strict=True))
        return self._sums

    def _bounded(self, rows: Rows) -> Sequence[Bounded]:
        if self.problem.rows > 1 or not self._cache:
            return self._computed(rows)
        return self._kept("reference", array_hash(*rows.inputs), lambda: self._computed(rows))

    def _kept(
        self, what: str, inputs: object, compute: Callable[[], Sequence[Bounded]]
    ) -> Sequence[Bounded]:
        if not self._cache:
            return compute()
        kept = self._cache / f"{what}-{document_hash([self.problem, inputs])}.npz"
        if kept.exists():
            with np.load(kept) as stored:
                arrays = list(stored.values())
            return list(zip(arrays[::2], arrays[1::2], strict=True))
        found, partial = compute(), kept.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, *(array for pair in found for array in pair))
        partial.replace(kept)
        return found

    def _computed(self, rows: Rows) -> Sequence[Bounded]:
        with np.errstate(all="ignore"):
            return self.operator.reference(rows)


def _added(sums: _Sums, parts: _Sums) -> _Sums:
    """The errors of different rows are independent, so their bounds add as squares."""
    return parts | {
        place: (exact + parts[place][0], np.hypot(bound, parts[place][1]))
        for place, (exact, bound) in sums.items()
    }


def judge(expected: Sequence[Expected], results: Sequence[Array]) -> Finding:
    """`results` holds the elements that each of `expected` is about."""
    finding = Finding()
    for one, got in zip(expected, results, strict=True):
        finding = finding.then(one.judge(got))
    return finding
