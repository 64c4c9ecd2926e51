"""Work out which output elements a format 1 run stored, and check them against their bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_json
from kernelstudy.method.judging import Expected, Finding
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem, Read
from kernelstudy.model.records import Excerpt, Record
from kernelstudy.store.folder import RunFolder, record_name
from kernelstudy.store.format1.bounds import exact_and_bound
from kernelstudy.store.format1.problems import ELEMENTWISE

_WHOLE_ELEMENTS, _CHUNK_ELEMENTS = 1 << 23, 1 << 18
_ELEMENTWISE_ROWS, _KEPT_ELEMENTS = 256, 512


@dataclass(frozen=True)
class _Reference:
    """The float64 values and bounds that the pilot stored for a user's own operator."""

    whole: str
    exact: list[Excerpt]
    bounds: list[Excerpt]


@dataclass(frozen=True)
class _Case:
    reference: _Reference | None = None


@dataclass(frozen=True)
class _Pilot:
    cases: list[_Case]


@dataclass
class Format1Limits:
    folder: RunFolder
    problem: Problem
    pilot: Record
    place: int  # the case's position in the pilot, the record made before the rounds
    read: Read

    @cached_property
    def _edge_rows(self) -> tuple[range, range]:
        total, elementwise = self.problem.rows, self.problem.operator in ELEMENTWISE
        count = min(total, _ELEMENTWISE_ROWS if elementwise else 1)
        return range(count), range(total - count, total)

    @cached_property
    def stretches(self) -> list[tuple[int, range]]:
        head, tail = (self.problem.span(self.problem.outputs[0], r) for r in self._edge_rows)
        return [(0, head[:_KEPT_ELEMENTS]), (0, tail[-_KEPT_ELEMENTS:])]

    @property
    def whole_in_rounds(self) -> bool:
        return self.problem.outputs[0].size <= _WHOLE_ELEMENTS

    def judge_stretch(self, place: int, got: Array) -> Finding:
        return self._expected[place].judge(got)

    def judge_whole(self, results: Sequence[Array]) -> Finding | None:
        problem, output = self.problem, self.problem.outputs[0]
        if problem.file:
            data = self.folder.whole(f"{self._reference.whole}.bin", 16 * output.size)
            if data is None:
                return None
            return Expected(output, 0, *np.frombuffer(data).reshape(2, -1)).judge(results[0])
        finding, step = Finding(), max(1, _CHUNK_ELEMENTS // (output.size // problem.rows))
        for start in range(0, problem.rows, step):
            expected = self._computed(range(start, min(start + step, problem.rows)))
            finding = finding.then(expected.judge(results[0][expected.start : expected.span.stop]))
        return finding

    def _computed(self, rows: range) -> Expected:
        output = self.problem.outputs[0]
        start = self.problem.span(output, rows).start
        return Expected(output, start, *exact_and_bound(self.problem, self.read, rows))

    @cached_property
    def _expected(self) -> list[Expected]:
        spans = [span for _, span in self.stretches]
        if not self.problem.file:
            return [self._computed(r).part(s) for r, s in zip(self._edge_rows, spans, strict=True)]
        excerpts = (*self._reference.exact, *self._reference.bounds)
        kept = [self.pilot.arrays.get(excerpt.data, b"") for excerpt in excerpts]
        if [*map(len, kept)] != [8 * len(span) for span in spans * 2]:
            raise EvidenceError("its FP64 reference is missing")
        return [
            Expected(
                self.problem.outputs[0], span.start, np.frombuffer(exact), np.frombuffer(bound)
            )
            for span, exact, bound in zip(spans, kept[:2], kept[2:], strict=True)
        ]

    @cached_property
    def _reference(self) -> _Reference:
        name = record_name(self.pilot.phase, self.pilot.shard, self.pilot.round)
        reference = read_json(self.folder.path / name, _Pilot, name).cases[self.place].reference
        if not reference:
            raise EvidenceError("its FP64 reference is missing")
        return reference
