"""Check that a stored plan's problems are possible, and that this release knows its rules."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace

from kernelstudy.base.errors import EvidenceError
from kernelstudy.model.dtypes import TENSOR_DTYPES, is_float
from kernelstudy.model.problem import MAX_ELEMENTS, Operand, Problem
from kernelstudy.model.rules import CURRENT
from kernelstudy.model.study import CASE_NAME, NAME, Study, case_of
from kernelstudy.store.folder import PROVENANCE

_MAX_AXES = 32


def check_rules(stored: Mapping[str, int]) -> None:
    known = asdict(CURRENT)
    for rule, version in stored.items():
        if version not in range(1, known.get(rule, 0) + 1):
            raise EvidenceError(
                f"{PROVENANCE}: its {rule[:40]} rule has version {version}; upgrade kernelstudy to "
                "apply it"
            )


def check_problems(plan: Study, sources: Collection[str]) -> None:
    for case in plan.cases:
        plain = case_of(case.problem, case.boundary, case.threads, case.control)
        labelled = case == replace(plain, share=case.share) and 0 <= case.share <= 1
        if not labelled or not _is_possible(case.problem, sources):
            raise EvidenceError(f"{PROVENANCE}: the case {case.id} is not a valid one")


def _is_possible(problem: Problem, sources: Collection[str]) -> bool:
    operands = (*problem.inputs, *problem.outputs)
    return bool(
        NAME.fullmatch(problem.operator)
        and (not problem.name or CASE_NAME.fullmatch(problem.name))
        and problem.dtype in TENSOR_DTYPES
        and min(problem.dims, default=1) > 0
        and (not problem.file or problem.file in sources)
        and problem.rows > 0
        and problem.results
        and problem.flops >= 0
        and (problem.pass_ != "forward") == bool(problem.differentiated and problem.seeded)
        and (bool(problem.file) or not problem.accepts)
        and all(_can_exist(operand, problem.rows, sources) for operand in operands)
        and sum(operand.size for operand in operands) <= MAX_ELEMENTS
    )


def _can_exist(operand: Operand, rows: int, sources: Collection[str]) -> bool:
    if operand.dtype not in TENSOR_DTYPES or len(operand.shape) > _MAX_AXES:
        return False
    source = operand.source
    has_range = source.low is not None and source.high is not None
    return (
        min(operand.shape, default=0) >= 0
        and 0 <= operand.unread <= operand.size
        and (operand.shared or operand.size % rows == 0)
        and (source.kind != "file" or source.file in sources)
        and (source.kind != "uniform" or has_range)
        and (source.kind != "normal" or operand.role == "output" or is_float(operand.dtype))
    )
