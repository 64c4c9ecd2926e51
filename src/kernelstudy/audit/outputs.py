"""The stored inputs are the planned ones, and the stored outputs pass the oracle again."""

import math
from dataclasses import dataclass, field

import numpy as np

from kernelstudy.audit.plan import place, require
from kernelstudy.audit.references import Recomputed, Stored, read_whole
from kernelstudy.engine import excerpts
from kernelstudy.engine.excerpts import WHOLE_OUTPUT_ELEMENTS
from kernelstudy.model.dtypes import DTYPES, Array
from kernelstudy.model.records import CaseRecord, Outcome, Record
from kernelstudy.model.study import TWIN, Case
from kernelstudy.operators.oracle import Finding
from kernelstudy.store.folder import OUTPUTS
from kernelstudy.store.run import Run


@dataclass
class OutputCounts:
    excerpts: int = 0
    whole: int = 0
    absent: int = 0  # whole outputs that passed when they were made, and are not in this copy


def check_outputs(run: Run) -> OutputCounts:
    counts = OutputCounts()
    for cases, records in zip(run.plan.shards, run.records, strict=True):
        stored: dict[str, bytes] = {}
        for record in records:  # a round stores only the arrays that its pilot did not
            for key, data in record.arrays.items():
                require(excerpts.array_key(data) == key, place(record), f"array {key} has changed")
            stored |= record.arrays
        for index, case in enumerate(cases):
            pilot, where = records[0].cases[index], place(records[0], case.id)
            truth = (
                Stored(run, case, pilot, stored, where) if case.signature else Recomputed(run, case)
            )
            checker = _CaseChecker(run, case, truth, stored, counts)
            for record in records:
                checker.check(record, record.cases[index])
    return counts


@dataclass
class _CaseChecker:
    run: Run
    case: Case
    truth: Recomputed | Stored
    stored: dict[str, bytes]
    counts: OutputCounts
    judged: set[object] = field(default_factory=set)

    def check(self, record: Record, case: CaseRecord) -> None:
        passed = {outcome.variant: outcome for outcome in case.outcomes if outcome.live}
        if not passed:
            return
        where = place(record, case.case)
        require(
            case.kept_inputs == self.truth.kept_inputs, where, "its inputs are not the planned ones"
        )
        kept = (excerpt.data for one in case.kept_inputs for excerpt in one)
        require(all(key in self.stored for key in kept), where, "its input rows are missing")
        op, shape = self.case.operator, self.case.shape
        small = op.elements_moved(shape) <= WHOLE_OUTPUT_ELEMENTS
        first = record.phase in ("screening", "pilot")
        whole = first or math.prod(op.output_shape(shape)) <= WHOLE_OUTPUT_ELEMENTS
        # Making large inputs again is slow, so that waits for a whole output to judge.
        if small and (case.inputs or first):
            require(
                case.inputs == self.truth.input_hashes, where, "its inputs are not the planned ones"
            )
        for name, outcome in passed.items():
            require(outcome.output or not whole, place(record, case.case, name), "has no output")
            variant = self.run.plan.variant(case.twin_of if name == TWIN else name)
            key = (outcome.output, *outcome.kept, variant.is_copy(self.case))
            if key not in self.judged:
                self.judged.add(key)
                where = place(record, case.case, name)
                rows = self._check_rows(outcome, variant.is_copy(self.case), where)
                if outcome.output and self._check_whole(
                    outcome, variant.is_copy(self.case), rows, where
                ):
                    hashes = case.inputs or self.truth.input_hashes
                    require(
                        hashes == self.truth.input_hashes,
                        where,
                        "its inputs are not the planned ones",
                    )
        for group in self.run.plan.identical:
            members = [passed[name] for name in group if name in passed]
            distinct = {(outcome.output, *outcome.kept) for outcome in members}
            require(len(distinct) <= 1, place(record, case.case), f"{', '.join(group)} differ")

    def _check_rows(self, outcome: Outcome, copy: bool, where: str) -> list[Array]:
        dtype, spans = DTYPES[self.case.dtype], excerpts.output_spans(self.case)
        kept = [(part.start, len(self.stored.get(part.data, b""))) for part in outcome.kept]
        wanted = [(span.start, len(span) * dtype.itemsize) for span in spans]
        require(kept == wanted, where, "its output rows are missing")
        rows = [np.frombuffer(self.stored[part.data], dtype) for part in outcome.kept]
        for span, got in zip(spans, rows, strict=True):
            self.counts.excerpts += _passes(self.truth.judge(span, got, copy), where)
        return rows

    def _check_whole(self, outcome: Outcome, copy: bool, rows: list[Array], where: str) -> bool:
        dtype = DTYPES[self.case.dtype]
        size = math.prod(self.case.operator.output_shape(self.case.shape))
        data = read_whole(self.run, outcome.output, size * dtype.itemsize, where)
        judged = False
        if data is not None:
            got, label = np.frombuffer(data, dtype), f"{OUTPUTS}/{outcome.output}.bin, of {where}"
            for span, row in zip(excerpts.output_spans(self.case), rows, strict=True):
                same = got[span.start : span.stop].tobytes() == row.tobytes()
                require(same, label, "does not hold the rows that the record kept")
            judged = _passes(self.truth.judge(range(size), got, copy), label)
        self.counts.whole += judged
        self.counts.absent += not judged and not (copy and self.case.signature)
        return judged


def _passes(finding: Finding | None, where: str) -> bool:
    """Raises where it fails; false where it could not be judged."""
    if finding:
        values = f"got {finding.got!r}, exact {finding.exact!r}"
        require(finding.ok, where, f"is passed, but fails the oracle at {finding.index}: {values}")
    return finding is not None
