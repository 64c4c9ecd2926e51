"""A stored plan is one that a study file could have given."""

import math

from kernelstudy.base.errors import EvidenceError
from kernelstudy.model.study import MAX_SETTINGS, NAME, Study
from kernelstudy.store.folder import PROVENANCE
from kernelstudy.store.run import timed_steps

_MAX_RECORDS = 200_000


def check_study(plan: Study) -> None:
    protocol, names = plan.protocol, {variant.name for variant in plan.variants}
    counts = (
        protocol.rounds,
        protocol.blocks,
        protocol.samples,
        protocol.shard_cases,
        protocol.selection_rounds,
        protocol.selection_blocks,
    )
    sweeps = [math.prod(map(len, variant.sweep.values())) for variant in plan.variants]
    if (
        not all(map(NAME.fullmatch, [plan.name, *names]))  # reports put them in paths
        or not (0 < protocol.sample_ms < 1e9 and 0 <= protocol.margin < 1)
        or min(counts) < 1
        or max(counts) > _MAX_RECORDS
        or len(timed_steps(plan)) * len(plan.shards) > _MAX_RECORDS
        or not all(0 < settings <= MAX_SETTINGS for settings in sweeps)
        or len(names) != len(plan.variants)
        or len({case.id for case in plan.cases}) != len(plan.cases)
        or not names.issuperset(name for group in plan.compare + plan.identical for name in group)
    ):
        raise EvidenceError(f"{PROVENANCE}: its plan is not a valid study")
