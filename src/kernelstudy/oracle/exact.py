"""Check results against an operator's float64 reference, on the device that holds the inputs."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, reduce
from typing import TypeAlias, TypeVar

import numpy as np

from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.method.judging import Expected, Finding, in_order
from kernelstudy.method.ties import ties_of
from kernelstudy.model.arrays import beside, device_of, flat, moved_to, namespace
from kernelstudy.model.dtypes import Array, on_the_host, ulp, widened
from kernelstudy.model.problem import Problem, Read
from kernelstudy.model.records import Fault
from kernelstudy.oracle.confirming import is_confirmed
from kernelstudy.oracle.memory import chunk_rows, oracle_bytes
from kernelstudy.oracle.operator import Bounded, Operator, Rows

_MOST_THREADS = 16
_Found = TypeVar("_Found")
_Sums: TypeAlias = dict[int, Bounded]  # the outputs that sum over all rows, by position


class Oracle:
    """The reference for one problem and one set of inputs, taken a chunk of rows at a time."""

    def __init__(self, operator: Operator, problem: Problem, read: Read) -> None:
        self.operator, self.problem, self.read = operator, problem, read
        self._summed = [place for place, result in enumerate(problem.results) if result.shared]
        self._sums: _Sums = {}

    @cached_property
    def device(self) -> str:
        """The torch device on which the reference runs, or "" if it runs in NumPy."""
        return device_of(self.read(0, range(0))) if self.operator.reference.takes_tensors else ""

    @cached_property
    def _shared(self) -> dict[int, Array]:
        return {
            place: self._input(self.read(place, operand.whole)).reshape(operand.shape)
            for place, operand in enumerate(self.problem.inputs)
            if operand.shared
        }

    def _input(self, stored: Array) -> Array:
        values = moved_to(stored, self.device)
        return widened(values) if self.operator.reference.is_derived else values

    def rows(self, index: range, read: Read | None = None) -> Rows:
        """The inputs of the rows `index`. If `read` is given, the unshared inputs come from it."""
        problem, read, inputs = self.problem, read or self.read, []
        for place, operand in enumerate(problem.inputs):
            if operand.shared:
                inputs.append(self._shared[place])
                continue
            values = self._input(read(place, problem.span(operand, index)))
            if self.operator.reference.is_derived:
                inputs.append(values.reshape(len(index), -1))
            else:
                inputs.append(values.reshape(problem.cut(len(index)).inputs[place].shape))
        return Rows(problem, index, tuple(inputs))

    def expect(self, rows: Rows) -> list[Expected]:
        """What each result must be in these rows.

        A result that sums over all rows is empty, unless `rows` holds every row.
        """
        expected = self._expected(rows, self._bounded(rows))
        return [x.anything() if at in rows.unchecked else x for at, x in enumerate(expected)]

    def is_contradicted_by_the_host(self) -> bool:
        """Whether the CPU's float64 reference disagrees with the GPU's on the first row.

        Only shipped operators (`is_derived`) are compared on the whole row. Any other may have one
        huge row, so only a leading part of it is compared.
        """
        if not self.device or not (exact := self.operator.reference.exact):
            return False
        first, may_cut = self.rows(range(1)), not self.operator.reference.is_derived
        with np.errstate(all="ignore"):
            agrees = is_confirmed(
                lambda inputs: exact(replace(first, inputs=tuple(inputs))), first.inputs, may_cut
            )
        return agrees is False

    def expect_at(self, place: int, span: range) -> Expected:
        """What the flat elements `span` of result `place` must be, on the oracle's inputs."""
        result = self.problem.results[place]
        if not span:
            return Expected(result, span.start, np.empty(0), np.empty(0))
        if result.shared:
            return self._of_sum(place, self._all_sums()[place]).part(span)
        width = result.size // self.problem.rows
        rows = range(span.start // width, -(-span.stop // width))
        return self.expect(self.rows(rows))[place].part(span)

    def judge(self, rows: Rows, expected: Sequence[Expected], results: Sequence[Array]) -> Finding:
        """Check one call's results. `results` holds only the elements that belong to `rows`."""
        finding, accept = judge(expected, results), self.operator.reference.accept
        if (
            accept
            and self.problem.accepts
            and not accept(rows, results, [e.exact for e in expected])
        ):
            fault = Fault("wrong", "wrong output: the operator's accept(...) refuses it")
            return Finding(np.inf, first=fault)
        return finding

    def verify(
        self,
        candidates: Sequence[Sequence[Array]],
        limits: Sequence[Array] = (),
        with_accuracy: bool = False,
    ) -> list[Finding]:
        """Judge each candidate's whole flat results, computing the reference once for all.

        `limits`, if given, has a host array of [2, size] for each result. It is filled with the
        lowest and the highest value that passes for each element.
        """

        def measured(found: Finding, expected: list[Expected], results: list[Array]) -> Finding:
            if not with_accuracy:
                return found
            return found.with_accuracy(*in_order(expected, results))

        def keep_limits(place: int, one: Expected) -> None:
            for side, ends in enumerate(one.in_any_order().limits() if limits else ()):
                limits[place][side, one.start : one.span.stop] = on_the_host(ends)

        def chunk(index: range) -> tuple[list[Finding], _Sums]:
            rows = self.rows(index)
            expected = self._expected(rows, bounded := self._bounded(rows))
            for place, one in enumerate(expected):
                keep_limits(place, one)
            spans = [slice(one.start, one.span.stop) for one in expected]
            parts = ([a[span] for a, span in zip(c, spans, strict=True)] for c in candidates)
            found = [measured(self.judge(rows, expected, part), expected, part) for part in parts]
            return found, {place: bounded[place] for place in self._summed}

        if not candidates and not limits:
            return []
        findings, sums, chunks = [Finding()] * len(candidates), _Sums(), list(self.chunks())
        for later, parts in self._of_each(chunk, chunks):
            findings = [a.then(b) for a, b in zip(findings, later, strict=True)]
            sums = _added(sums, parts)
        self._sums = sums
        for place in sums if len(chunks) > 1 else ():
            keep_limits(place, one := self._of_sum(place, sums[place]))
            findings = [
                f.then(measured(one.judge(c[place]), [one], [c[place]]))
                for f, c in zip(findings, candidates, strict=True)
            ]
        return [finding.within(self.operator.reference.rms_limits) for finding in findings]

    def chunks(self) -> Iterator[range]:
        count, step = self.problem.rows, chunk_rows(self.problem, self.device)
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def _of_each(self, work: Callable[[range], _Found], chunks: list[range]) -> Iterator[_Found]:
        """Do `work` on each chunk, in several threads if it runs in NumPy."""
        # Run torch in this thread: it has its own pool, and the device and stream are per thread.
        if self.device or len(chunks) == 1:
            yield from map(work, chunks)
        else:
            with ThreadPoolExecutor(self._threads()) as pool:
                yield from pool.map(work, chunks)

    def _threads(self) -> int:
        """How many chunks to check at once, so that their `oracle_bytes` fit in 1/4 of memory."""
        each_bytes = oracle_bytes(self.problem, self.operator.reference.is_derived, "")
        fitting = usable_memory_bytes() // (4 * max(1, each_bytes))
        return max(1, min(_MOST_THREADS, os.cpu_count() or 1, fitting))

    def _expected(self, rows: Rows, bounded: Sequence[Bounded]) -> list[Expected]:
        found = []
        for place, (result, pair) in enumerate(zip(self.problem.results, bounded, strict=True)):
            span = self.problem.span(result, rows.index)
            if not result.shared:
                found.append(Expected(result, span.start, flat(pair[0]), flat(pair[1])))
            elif span:
                found.append(self._of_sum(place, pair))
            else:
                found.append(Expected(result, 0, np.empty(0), np.empty(0)))
        return self._with_ties(rows, found)

    def _with_ties(self, rows: Rows, expected: list[Expected]) -> list[Expected]:
        places = [
            at for at, one in enumerate(expected) if one.span and one.operand.may_hold_indices
        ]
        if not places or self.problem.accepts or self.operator.reference.is_derived:
            return expected
        for selection in self.operator.reference.selections(rows):
            for place in (place for place in places if not expected[place].ties):
                if ties := ties_of(selection, beside(selection.scores, expected[place].exact)):
                    expected[place] = _beside(ties.exact, expected[place]).with_ties(ties)
        for order in [one.order for one in expected if one.order]:
            for place in order.selection.followers:
                if (one := expected[place]).span and not one.ties:
                    expected[place] = replace(_beside(order.exact, one), order=order)
        return expected

    def _of_sum(self, place: int, total: Bounded) -> Expected:
        """The expected sum over all rows. Its bound gets one more ulp, for the final rounding."""
        result, (exact, bound) = self.problem.results[place], map(flat, total)
        return Expected(result, 0, exact, bound + ulp(exact, result.dtype))

    def _all_sums(self) -> _Sums:
        def parts(index: range) -> _Sums:
            bounded = self._bounded(self.rows(index))
            return {place: bounded[place] for place in self._summed}

        if not self._sums:
            self._sums = reduce(_added, self._of_each(parts, list(self.chunks())))
        return self._sums

    def _bounded(self, rows: Rows) -> Sequence[Bounded]:
        with np.errstate(all="ignore"):
            return self.operator.reference.bounded(rows)


def _beside(like: Array, one: Expected) -> Expected:
    return replace(one, exact=beside(like, one.exact), bound=beside(like, one.bound))


def _added(sums: _Sums, parts: _Sums) -> _Sums:
    """Add `parts` to `sums`. Rows' errors are independent, so their bounds add as squares."""
    return parts | {
        place: (exact + parts[place][0], namespace(bound).hypot(bound, parts[place][1]))
        for place, (exact, bound) in sums.items()
    }


def judge(expected: Sequence[Expected], results: Sequence[Array]) -> Finding:
    """Check each array of `results` against the `Expected` at the same position."""
    finding = Finding()
    for one, got in zip(*in_order(expected, results), strict=True):
        finding = finding.then(one.judge(got))
    return finding
