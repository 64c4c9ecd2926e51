"""Check that a stored plan is one that a study file could have given."""

import math
from collections.abc import Iterator

from kernelstudy.base.errors import EvidenceError
from kernelstudy.method.gate import planned_rounds
from kernelstudy.method.looks import AUTO_LOOKS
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
from kernelstudy.model.study import ALONE, MAX_SETTINGS, Study, Variant
from kernelstudy.store.folder import PROVENANCE
from kernelstudy.store.run import timed_steps

_MAX_RECORDS = 200_000


def check_study(plan: Study) -> None:
    if fault := next(_faults(plan), None):
        raise EvidenceError(f"{PROVENANCE}: its plan is not a valid study: {fault}")


def _faults(plan: Study) -> Iterator[str]:
    """Yield the plan's faults. Take only the first: each check assumes that earlier ones passed."""
    names = {variant.name for variant in plan.variants}
    if not allows(Name, plan.name):  # reports put names in paths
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
