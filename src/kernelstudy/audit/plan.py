"""Check that a stored plan could have come from a study file, and uses known rule versions."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, replace

from kernelstudy.base.errors import EvidenceError
from kernelstudy.method.gate import planned_rounds
from kernelstudy.method.looks import AUTO_LOOKS
from kernelstudy.model.dtypes import TENSOR_DTYPES, is_float
from kernelstudy.model.keys import (
    MAX_ROUNDS,
    MAX_VARIANTS,
    MIN_VARIANTS,
    PROTOCOL_KEYS,
    STORED_AS,
    VARIANT_KEYS,
    Name,
    allows,
)
from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES
from kernelstudy.model.problem import MAX_ELEMENTS, Operand, Problem
from kernelstudy.model.rules import CURRENT
from kernelstudy.model.study import ALONE, CASE_NAME, MAX_SETTINGS, NAME, Study, Variant, case_of
from kernelstudy.store.folder import PROVENANCE
from kernelstudy.store.run import timed_steps

_MAX_RECORDS, _MAX_AXES = 200_000, 32


def check_study(plan: Study) -> None:
    if fault := next(_faults(plan), None):
        raise EvidenceError(f"{PROVENANCE}: its plan is not a valid study: {fault}")


def check_problems(plan: Study, sources: Collection[str]) -> None:
    for case in plan.cases:
        plain = case_of(case.problem, case.boundary, case.threads, case.control)
        labelled = case == replace(plain, share=case.share) and 0 <= case.share <= 1
        if not labelled or not _is_possible(case.problem, sources):
            raise EvidenceError(f"{PROVENANCE}: the case {case.id} is not a valid one")


def _faults(plan: Study) -> Iterator[str]:
    """Yield the plan's faults. Stop at the first: each check assumes that earlier ones passed."""
    names = {variant.name for variant in plan.variants}
    if not allows(Name, plan.name):  # reports use the name in file paths
        yield "its name cannot be a study's"
    if plan.device not in ARRAYS_ON:
        yield "its device is unknown"
    if plan.timed_by:
        yield "it names another tool as its timer"
    for key, value in PROTOCOL_KEYS.items():
        if not allows(value, getattr(plan.protocol, key)):
            yield f"`{key}` is outside its limits"
    rounds = {"auto": AUTO_LOOKS, "gate": range(planned_rounds(1), MAX_ROUNDS + 1)}
    if plan.stopping in rounds and plan.protocol.rounds not in rounds[plan.stopping]:
        yield "its rounds end where no case may stop"
    if len(names) != len(plan.variants) or len({case.id for case in plan.cases}) != len(plan.cases):
        yield "a variant or a case is there twice"
    is_alone = len(names) == 1 and plan.compare == ((*names, ALONE),)
    if not is_alone and not MIN_VARIANTS <= len(names) <= MAX_VARIANTS:
        yield f"it has {len(names)} variants"
    if not all(allows(Name, name) for name in names):
        yield "a variant's name cannot be one"
    groups = plan.identical if is_alone else plan.compare + plan.identical
    if not names.issuperset(name for group in groups for name in group):
        yield "it compares a variant that it lacks"
    for variant in plan.variants:
        yield from (f"'{variant.name}' {fault}" for fault in _variant_faults(variant, plan.device))
    if len(timed_steps(plan)) * len(plan.shards) > _MAX_RECORDS:
        yield f"it plans over {_MAX_RECORDS} records"


def _variant_faults(variant: Variant, device: str) -> Iterator[str]:
    kind = CAPABILITIES.get(variant.kind)
    if not kind or kind.shorthand or device not in kind.devices:
        yield f"is of no kind that runs on {device}"
        return
    plain = Variant(variant.name, variant.kind, {})
    for key, value in VARIANT_KEYS.items():
        stored, default = (getattr(each, STORED_AS.get(key, key)) for each in (variant, plain))
        if stored != default and not (key in kind.keys and allows(value, stored)):
            yield f"cannot have this `{key}`"
    if not 0 < math.prod(map(len, variant.sweep.values())) <= MAX_SETTINGS:
        yield f"sweeps no settings, or over {MAX_SETTINGS}"


def check_rules(stored: Mapping[str, int]) -> None:
    known = asdict(CURRENT)
    for rule, version in stored.items():
        if version not in range(1, known.get(rule, 0) + 1):
            raise EvidenceError(
                f"{PROVENANCE}: its {rule[:40]} rule has version {version}; upgrade kernelstudy to "
                "apply it"
            )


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
