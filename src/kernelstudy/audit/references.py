"""What a case's stored outputs are held against: the oracle, or the pilot's stored values."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelstudy.audit.plan import require
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_bytes
from kernelstudy.base.hashing import array_hash, bytes_hash
from kernelstudy.engine import excerpts
from kernelstudy.method.copying import judge_copy
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import CaseRecord, Excerpt
from kernelstudy.model.study import Case
from kernelstudy.operators.inputs import CaseInputs
from kernelstudy.operators.oracle import Expected, Finding, Oracle, expect
from kernelstudy.store.folder import OUTPUTS, SOURCES
from kernelstudy.store.run import Run

_MAX_ROW_INPUT_ELEMENTS = 1 << 28  # a forged plan must not make the oracle exhaust memory


def read_whole(run: Run, digest: str, size_bytes: int, where: str) -> bytes | None:
    """A file under outputs/, if this copy of the run has it."""
    require(re.fullmatch("[0-9a-f]{64}", digest), where, "its output's hash is no hash")
    file = run.folder.output_file(digest)
    if not file.exists():
        return None
    data = read_bytes(file, size_bytes, label := f"{OUTPUTS}/{file.name}, of {where}")
    intact = bytes_hash(data) == digest and len(data) == size_bytes
    require(intact, label, "has changed since it was recorded")
    return data


@dataclass
class Recomputed:
    """For a shipped operator, whose inputs and reference the audit makes for itself."""

    run: Run
    case: Case

    @cached_property
    def oracle(self) -> Oracle:
        case, op = self.case, self.case.operator
        spans = (op.input_span(case.shape, i, range(1)) for i in range(len(op.operands)))
        require(sum(map(len, spans)) <= _MAX_ROW_INPUT_ELEMENTS, case.id, "is too wide to audit")
        inputs = CaseInputs(case, op, self.run.folder.path / SOURCES)
        try:
            sizes = {index: values.size for index, values in inputs.files.items()}
        except ValueError as error:
            raise EvidenceError(f"{SOURCES}: {case.id}: an input is unreadable: {error}") from None
        fits = all(math.prod(op.input_shapes(case.shape)[i]) == size for i, size in sizes.items())
        require(fits, f"{SOURCES}: {case.id}", "an input's file has another size")
        return Oracle(op, case.shape, case.dtype, inputs.reader(self.run.plan.protocol.seed))

    @cached_property
    def kept_inputs(self) -> list[list[Excerpt]]:
        return excerpts.keep_inputs(self.case, self.oracle.read, {})

    @cached_property
    def input_hashes(self) -> list[str]:
        sizes = map(math.prod, self.oracle.op.input_shapes(self.case.shape))
        return [array_hash(self.oracle.read(i, range(size))) for i, size in enumerate(sizes)]

    @cached_property
    def _edges(self) -> dict[range, Expected]:
        pairs = zip(excerpts.output_spans(self.case), excerpts.edge_rows(self.case), strict=True)
        return {s: expect(self.oracle.op, self.oracle.rows(rows)).part(s) for s, rows in pairs}

    def judge(self, span: range, got: Array, copy: bool) -> Finding | None:
        """`span` is a kept stretch of the output, or all of it."""
        oracle = self.oracle
        if copy:
            return judge_copy(oracle.op, oracle.shape, oracle.dtype, oracle.read, span, got)
        return self._edges[span].judge(got) if span in self._edges else oracle.verify([got])[0]


@dataclass
class Stored:
    """For a user's own operator, whose code the audit does not run."""

    run: Run
    case: Case
    pilot: CaseRecord
    arrays: dict[str, bytes]
    where: str

    @property
    def kept_inputs(self) -> list[list[Excerpt]]:
        return self.pilot.kept_inputs

    @property
    def input_hashes(self) -> list[str]:
        return self.pilot.inputs

    @cached_property
    def _expected(self) -> dict[range, Expected]:
        reference, spans = self.pilot.reference, excerpts.output_spans(self.case)
        require(reference, self.where, "its FP64 reference is missing")
        assert reference
        shape, found = self.case.operator.output_shape(self.case.shape), {}
        kept = [self.arrays.get(e.data, b"") for e in (*reference.exact, *reference.bounds)]
        sizes = [8 * len(span) for span in spans * 2]
        require([*map(len, kept)] == sizes, self.where, "its FP64 reference is missing")
        for span, exact, bound in zip(spans, kept[:2], kept[2:], strict=True):
            found[span] = Expected(np.frombuffer(exact), np.frombuffer(bound), span.start, shape)
        if data := read_whole(self.run, reference.whole, 16 * math.prod(shape), self.where):
            exact_values, bounds = np.frombuffer(data).reshape(2, -1)
            found.setdefault(range(len(bounds)), Expected(exact_values, bounds, 0, shape))
        return found

    def judge(self, span: range, got: Array, copy: bool) -> Finding | None:
        """None where nothing stored can judge it. A copy's inputs are not stored."""
        return None if copy or span not in self._expected else self._expected[span].judge(got)
