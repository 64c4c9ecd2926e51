"""Check that the stored inputs are the planned ones, and that results meet the run's limits.

A record stores slices of each result (*excerpts*), and outputs/ may hold the whole results. The
*limits* are the lowest and highest right value of each element. A baseline that is marked inexact
may lie outside them by the *leeway*, one absolute amount for each result: 8 * epsilon * max|exact|.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelstudy import problems
from kernelstudy.audit.inputs import check_inputs, planned_inputs
from kernelstudy.audit.records import place, require
from kernelstudy.base.errors import EvidenceError, evidence_at
from kernelstudy.base.hashing import array_key
from kernelstudy.method.checksum import digest
from kernelstudy.method.copying import judge_copy, judge_whole_copy, pieces
from kernelstudy.method.judging import Finding
from kernelstudy.model.dtypes import Array, narrowed, numpy_dtype
from kernelstudy.model.problem import Read
from kernelstudy.model.records import INEXACT, CaseRecord, Outcome, Record
from kernelstudy.model.study import TWIN, Case
from kernelstudy.oracle.exact import Oracle
from kernelstudy.store.limits import CaseLimits, limits_of, split
from kernelstudy.store.run import Run

# To recompute a result that sums over all rows, the whole problem must be evaluated in float64.
# Above this many FLOPs that takes a CPU minutes or hours, so the stored limits are used unchecked.
_MOST_SUMMED_FLOPS = 1e11


@dataclass
class OutputCounts:
    excerpts: int = 0
    whole: int = 0
    absent: int = 0  # whole outputs that passed when they were made, and are not in this copy
    too_costly: int = 0  # cases of a shipped operator whose exact values were not computed again


def check_outputs(run: Run) -> OutputCounts:
    counts = OutputCounts()
    for cases, records in zip(run.plan.shards, run.records, strict=True):
        stored: dict[str, bytes] = {}
        for record in records:  # a round omits arrays that the first record (the pilot) has
            for key, data in record.arrays.items():
                require(array_key(data) == key, place(record), f"array {key} has changed")
            stored |= record.arrays
        for index, case in enumerate(cases):
            checker = _CaseChecker(run, case, records[0], index, stored, counts)
            for record in records:
                if timed := record.case(case.id):
                    checker.check(record, timed)
    return counts


def _require_pass(finding: Finding, leeway: Mapping[str, float]) -> None:
    if (fault := finding.first) and not finding.is_within(leeway):
        values = f"got {fault.got}, expected {fault.exact}"
        raise EvidenceError(
            f"is marked right, but fails the oracle at {fault.index} of {fault.tensor}: {values}"
        )


@dataclass
class _CaseChecker:
    run: Run
    case: Case
    pilot: Record
    index: int  # the case's position in `pilot`, the record made before the rounds
    stored: dict[str, bytes]
    counts: OutputCounts
    judged: set[object] = field(default_factory=set)

    @cached_property
    def read(self) -> Read:
        return planned_inputs(self.run, self.case)

    @cached_property
    def limits(self) -> CaseLimits:
        return limits_of(self.run.folder, self.case.problem, self.pilot, self.index, self.read)

    def check(self, record: Record, case: CaseRecord) -> None:
        passed = {outcome.variant: outcome for outcome in case.outcomes if outcome.live}
        if not passed:
            return
        with evidence_at(place(record, case.case)):
            if record is self.pilot:
                check_inputs(self.case.problem, case, self.stored, self.read, self.run.plan)
                self._check_limits()
            elif case.kept_inputs != self.pilot.cases[self.index].kept_inputs:
                raise EvidenceError("its inputs are not the planned ones")
        for name, outcome in passed.items():
            variant = self.run.plan.variant(case.twin_of if name == TWIN else name)
            is_copy = variant.is_copy(self.case)
            inexact = variant.is_baseline and any(f.cause == INEXACT for f in outcome.findings)
            leeway = self.pilot.cases[self.index].leeway if inexact else {}
            with evidence_at(place(record, case.case, name)):
                if not outcome.output and (record is self.pilot or self.limits.whole_in_rounds):
                    raise EvidenceError("has no output")
                if (key := (outcome.output, *outcome.kept, is_copy, inexact)) not in self.judged:
                    self.judged.add(key)
                    self._check_outcome(outcome, is_copy, leeway)
        for group in self.run.plan.identical:
            members = [passed[name] for name in group if name in passed]
            distinct = {(outcome.output, *outcome.kept) for outcome in members}
            require(len(distinct) <= 1, place(record, case.case), f"{', '.join(group)} differ")

    def _check_limits(self) -> None:
        """For a shipped operator, check that its exact values lie within the stored limits.

        The limits are not computed again and compared, since a later release may use other bounds.
        """
        problem, operator = self.case.problem, problems.without_file(self.case.problem)
        if not operator or not self._has_inputs or not operator.states(problem):
            return
        if problem.flops > _MOST_SUMMED_FLOPS and any(x.shared for x in problem.results):
            self.counts.too_costly += 1
            return
        oracle = Oracle(operator, problem, self.read)
        for at, (index, span) in enumerate(self.limits.stretches):
            exact = narrowed(oracle.expect_at(index, span).exact, problem.results[index].dtype)
            if fault := self.limits.judge_stretch(at, exact).first:
                raise EvidenceError(f"its limits exclude the exact value at {fault.index}")

    @property
    def _has_inputs(self) -> bool:
        return all(operand.source.kind != "operator" for operand in self.case.problem.inputs)

    def _check_outcome(self, outcome: Outcome, is_copy: bool, leeway: Mapping[str, float]) -> None:
        problem, stretches = self.case.problem, self.limits.stretches
        rule = self.run.plan.rules.copy
        if is_copy and not pieces(problem, rule):
            raise EvidenceError("is a copy, which this problem cannot have")
        found = [(part.start, len(self.stored.get(part.data, b""))) for part in outcome.kept]
        if found != [
            (span.start, len(span) * problem.results[i].itemsize) for i, span in stretches
        ]:
            raise EvidenceError("its output rows are missing")
        rows = [
            np.frombuffer(
                self.stored.get(part.data, b""), numpy_dtype(problem.results[index].dtype)
            )
            for part, (index, _) in zip(outcome.kept, stretches, strict=True)
        ]
        can_judge = self._has_inputs or not is_copy  # checking a copy needs its inputs
        can_judge &= is_copy or not problem.accepts
        for at, got in enumerate(rows if can_judge else ()):
            if is_copy:
                _require_pass(judge_copy(problem, self.read, *stretches[at], got, rule), {})
            else:
                _require_pass(self.limits.judge_stretch(at, got), leeway)
            self.counts.excerpts += 1
        if outcome.output:
            results = self._whole(outcome, rows)
            if can_judge:
                self._judge_whole(results, is_copy, leeway)

    def _whole(self, outcome: Outcome, rows: list[Array]) -> list[Array] | None:
        operands, name = self.case.problem.results, f"{outcome.output}.bin"
        size_bytes, rule = sum(x.size_bytes for x in operands), self.run.plan.rules.digest
        data = self.run.folder.whole(
            name, size_bytes, lambda data: digest(rule, *split(data, operands))
        )
        if data is None:
            return None
        results = split(data, operands)
        for (index, span), row in zip(self.limits.stretches, rows, strict=True):
            if results[index][span.start : span.stop].tobytes() != row.tobytes():
                raise EvidenceError(f"outputs/{name} does not hold the rows that the record kept")
        return results

    def _judge_whole(
        self, results: list[Array] | None, is_copy: bool, leeway: Mapping[str, float]
    ) -> None:
        finding = None
        if results and is_copy:
            rule = self.run.plan.rules.copy
            finding = judge_whole_copy(self.case.problem, self.read, results, rule)
        elif results:
            finding = self.limits.judge_whole(results)
        if finding is None:
            self.counts.absent += 1
            return
        _require_pass(finding, leeway)
        self.counts.whole += 1
