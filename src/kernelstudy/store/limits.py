"""Read the lower and upper limits that a run stored for a case's results, and check against them.

A *stretch* is a range of one result's elements, whose values every variant stores in its record.

An `EvidenceError` from here does not say which record is at fault. The caller adds that.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from kernelstudy.base.errors import EvidenceError
from kernelstudy.method.judging import Finding, judge_limits
from kernelstudy.model.dtypes import Array, numpy_dtype
from kernelstudy.model.problem import Operand, Problem, Read
from kernelstudy.model.records import Record
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.format1.limits import Format1Limits


class CaseLimits(Protocol):
    @property
    def stretches(self) -> list[tuple[int, range]]:
        """The stored stretches, each as (the result's index, a range of its flat elements)."""

    @property
    def whole_in_rounds(self) -> bool: ...

    def judge_stretch(self, place: int, got: Array) -> Finding: ...

    def judge_whole(self, results: Sequence[Array]) -> Finding | None:
        """Check whole results. Return None if outputs/ lacks the file with all their limits."""


def limits_of(
    folder: RunFolder, problem: Problem, pilot: Record, place: int, read: Read
) -> CaseLimits:
    """The limits of case number `place` in `pilot`, the record made before the timed rounds.

    `read` returns the values of the case's inputs, from which a format 1 run's limits are computed.
    """
    if pilot.format == 1:
        return Format1Limits(folder, problem, pilot, place, read)
    return _Stored(folder, problem, pilot, place)


def split(data: bytes, operands: Sequence[Operand]) -> list[Array]:
    """Split the bytes of concatenated tensors into one flat array for each operand."""
    starts = np.cumsum([0, *(operand.size_bytes for operand in operands)]).tolist()
    return [
        np.frombuffer(data, numpy_dtype(operand.dtype), operand.size, start)
        for operand, start in zip(operands, starts, strict=False)
    ]


class _Stored:
    def __init__(self, folder: RunFolder, problem: Problem, pilot: Record, place: int) -> None:
        self._folder, self._results, limits = folder, problem.results, pilot.cases[place].limits
        if not limits:
            raise EvidenceError("its limits are missing")
        self.stretches = [(one.result, range(one.start, one.stop)) for one in limits.stretches]
        self.whole_in_rounds, self._whole = limits.whole_in_rounds, limits.whole
        self._ends = [
            [pilot.arrays.get(key, b"") for key in (one.low, one.high)] for one in limits.stretches
        ]
        kept = {index for index, span in self.stretches if span}
        wanted = {index for index, result in enumerate(self._results) if result.size}
        if not wanted <= kept or not all(map(self._fits, self.stretches, self._ends)):
            raise EvidenceError("its limits are missing")

    def _fits(self, stretch: tuple[int, range], ends: list[bytes]) -> bool:
        index, span = stretch
        if index not in range(len(self._results)):
            return False
        result = self._results[index]
        within = 0 <= span.start <= span.stop <= result.size
        return within and all(len(end) == len(span) * result.itemsize for end in ends)

    def judge_stretch(self, place: int, got: Array) -> Finding:
        index, span = self.stretches[place]
        result = self._results[index]
        low, high = (np.frombuffer(end, numpy_dtype(result.dtype)) for end in self._ends[place])
        return judge_limits(result, span.start, got, low, high)

    def judge_whole(self, results: Sequence[Array]) -> Finding | None:
        size_bytes = 2 * sum(result.size_bytes for result in self._results)
        data = self._folder.whole(f"{self._whole}.limits", size_bytes) if self._whole else None
        if data is None:
            return None
        ends, finding = split(data, self._results * 2), Finding()
        for index, (result, got) in enumerate(zip(self._results, results, strict=True)):
            finding = finding.then(judge_limits(result, 0, got, *ends[index :: len(results)]))
        return finding
