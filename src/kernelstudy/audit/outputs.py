"""The stored inputs are the planned ones, and the stored outputs pass the oracle again."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelstudy import operators
from kernelstudy.audit.plan import place, require
from kernelstudy.evidence import excerpts
from kernelstudy.evidence.excerpts import WHOLE_OUTPUT_ELEMENTS
from kernelstudy.evidence.files import read_bytes
from kernelstudy.evidence.folder import OUTPUTS
from kernelstudy.evidence.hashing import array_hash, bytes_hash
from kernelstudy.evidence.records import CaseRecord, Excerpt, Outcome, Record
from kernelstudy.evidence.run import Run
from kernelstudy.operators.copying import judge_copy
from kernelstudy.operators.dtypes import DTYPES, Array
from kernelstudy.operators.oracle import Expected, Finding, Oracle, expect
from kernelstudy.study.model import TWIN, Case

_MAX_ROW_INPUT_ELEMENTS = 1 << 28  # a forged plan must not make the oracle exhaust memory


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
            checker = _CaseChecker(run, case, stored, counts)
            for record in records:
                checker.check(record, record.cases[index])
    return counts


@dataclass
class _CaseChecker:
    run: Run
    case: Case
    stored: dict[str, bytes]
    counts: OutputCounts
    judged: set[object] = field(default_factory=set)

    @cached_property
    def oracle(self) -> Oracle:
        case, op = self.case, operators.get(self.case.op)
        spans = (op.input_span(case.shape, i, range(1)) for i in range(len(op.operands)))
        require(sum(map(len, spans)) <= _MAX_ROW_INPUT_ELEMENTS, case.id, "is too wide to audit")
        inputs = excerpts.seeded_inputs(case, self.run.plan.protocol.seed)
        return Oracle(op, case.shape, case.dtype, inputs)

    @cached_property
    def planned_inputs(self) -> list[list[Excerpt]]:
        return excerpts.keep_inputs(self.case, self.oracle.read, {})

    @cached_property
    def edges(self) -> list[tuple[range, Expected]]:
        pairs = zip(excerpts.output_spans(self.case), excerpts.edge_rows(self.case), strict=True)
        return [(s, expect(self.oracle.op, self.oracle.rows(rows)).part(s)) for s, rows in pairs]

    @cached_property
    def input_hashes(self) -> list[str]:
        sizes = map(math.prod, self.oracle.op.input_shapes(self.case.shape))
        return [array_hash(self.oracle.read(i, range(size))) for i, size in enumerate(sizes)]

    def check(self, record: Record, case: CaseRecord) -> None:
        passed = {outcome.variant: outcome for outcome in case.outcomes if outcome.live}
        if not passed:
            return
        where = place(record, case.case)
        require(
            case.kept_inputs == self.planned_inputs, where, "its inputs are not the planned ones"
        )
        kept = (excerpt.data for one in case.kept_inputs for excerpt in one)
        require(all(key in self.stored for key in kept), where, "its input rows are missing")
        op, shape = self.oracle.op, self.case.shape
        small = op.elements_moved(shape) <= WHOLE_OUTPUT_ELEMENTS
        whole = (
            record.phase == "pilot" or math.prod(op.output_shape(shape)) <= WHOLE_OUTPUT_ELEMENTS
        )
        # Making large inputs again is slow, so that waits for a whole output to judge.
        if small and (case.inputs or record.phase == "pilot"):
            require(case.inputs == self.input_hashes, where, "its inputs are not the planned ones")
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
                    hashes = case.inputs or self.input_hashes
                    require(
                        hashes == self.input_hashes, where, "its inputs are not the planned ones"
                    )
        for group in self.run.plan.identical:
            members = [passed[name] for name in group if name in passed]
            distinct = {(outcome.output, *outcome.kept) for outcome in members}
            require(len(distinct) <= 1, place(record, case.case), f"{', '.join(group)} differ")

    def _check_rows(self, outcome: Outcome, copy: bool, where: str) -> list[Array]:
        dtype, rows = DTYPES[self.case.dtype], []
        spans = [(span.start, len(span) * dtype.itemsize) for span, _ in self.edges]
        kept = [
            (excerpt.start, len(self.stored.get(excerpt.data, b""))) for excerpt in outcome.kept
        ]
        require(kept == spans, where, "its output rows are missing")
        for excerpt, (span, expected) in zip(outcome.kept, self.edges, strict=True):
            rows.append(got := np.frombuffer(self.stored[excerpt.data], dtype))
            _require_ok(self._as_copy(span, got) if copy else expected.judge(got), where)
        self.counts.excerpts += len(rows)
        return rows

    def _check_whole(self, outcome: Outcome, copy: bool, rows: list[Array], where: str) -> bool:
        require(re.fullmatch("[0-9a-f]{64}", outcome.output), where, "its output's hash is no hash")
        file, dtype = self.run.folder.output_file(outcome.output), DTYPES[self.case.dtype]
        if not file.exists():
            self.counts.absent += 1
            return False
        size = math.prod(self.oracle.op.output_shape(self.case.shape))
        label = f"{OUTPUTS}/{file.name}, of {where}"
        data = read_bytes(file, size * dtype.itemsize, label)
        intact = bytes_hash(data) == outcome.output and len(data) == size * dtype.itemsize
        require(intact, label, "has changed since it was recorded")
        got = np.frombuffer(data, dtype)
        for (span, _), row in zip(self.edges, rows, strict=True):
            same = got[span.start : span.stop].tobytes() == row.tobytes()
            require(same, label, "does not hold the rows that the record kept")
        _require_ok(
            self._as_copy(range(size), got) if copy else self.oracle.verify([got])[0], label
        )
        self.counts.whole += 1
        return True

    def _as_copy(self, span: range, got: Array) -> Finding:
        oracle = self.oracle
        return judge_copy(oracle.op, oracle.shape, oracle.dtype, oracle.read, span, got)


def _require_ok(finding: Finding, where: str) -> None:
    values = f"got {finding.got!r}, exact {finding.exact!r}"
    require(finding.ok, where, f"is passed, but fails the oracle at {finding.index}: {values}")
