"""The rule `build`: compile one variant for one share (a *slice*) of the cases."""

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import read_json
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.records import BUILD, CaseRecord, Outcome
from kernelstudy.model.study import Variant
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Recorder, Untimed
from kernelstudy.variants.kinds.cuda import NOT_RUN


def run(job: Job, variant: str, slice_number: str) -> None:
    slice = int(slice_number)
    wanted = job.to_build(job.study.variant(variant), slice)
    cases = [CaseRecord(case.id, list(map(Outcome, names))) for case, names in wanted]
    Recorder(job, "build").untimed(cases, f"Building {variant}", job.built(variant, slice))


def built_cases(job: Job, shard: int) -> list[CaseRecord]:
    """The build records of one group of cases. Each setting of a sweep counts as a variant."""
    built = {
        (case.case, outcome.variant): outcome
        for step in job.build_steps()
        for case in read_json(job.built(*step), Untimed).cases
        for outcome in case.outcomes
    }
    for variant in job.study.swept:
        names = variant.settings()
        _require_a_build(variant, [built[case.id, n] for case in job.study.cases for n in names])
    variants = selection_study(job.study).variants
    return [
        CaseRecord(case.id, [built[case.id, variant.name] for variant in variants])
        for case in job.study.shards[shard]
    ]


def _require_a_build(variant: Variant, outcomes: list[Outcome]) -> None:
    faults = [o.fault for o in outcomes if o.fault and o.fault.cause == BUILD]
    tried = [o for o in outcomes if not o.skipped or o.skipped == NOT_RUN]
    if faults and len(faults) == len(tried):
        raise InputError(
            f"no setting of '{variant.name}' builds. The first error: {faults[0].message}"
        )
