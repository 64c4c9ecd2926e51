"""Derive an imported run's plan and statistics from its samples."""

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import FORMAT
from kernelstudy.method.summary import Summary, summarize_case
from kernelstudy.method.unpaired import summarize_unpaired
from kernelstudy.model.provenance import Identity
from kernelstudy.model.records import NO_MACHINE
from kernelstudy.model.study import MAX_CASES, Case, Protocol, Study, Variant
from kernelstudy.store.imported.pairing import observed_cases, require_pairs
from kernelstudy.store.imported.samples import Samples
from kernelstudy.store.imported.unpaired import rounds_by_case, unpaired_extent

MAX_CSV_BYTES = 256 << 20


def identity_of(
    samples: Samples,
    samples_hash: str,
    name: str,
    compare: tuple[tuple[str, str], ...],
    margin: float,
    timed_by: str,
) -> Identity:
    """Build the `Identity` that an imported run's name is hashed from.

    Fields that the imported file lacks, such as the machine, are blank.
    """
    if len(samples.cases) > MAX_CASES:
        raise InputError(f"{samples.sheet.label}: a run has at most {MAX_CASES} cases. Split it.")
    extent = unpaired_extent(samples) if timed_by else require_pairs(samples, compare)
    plan = Study(
        name=name,
        question="",
        device="",
        cases=tuple(Case(case, "", (), "", "", 0) for case in samples.cases),
        variants=tuple(Variant(variant, "imported", {}) for variant in samples.variants),
        compare=compare,
        protocol=Protocol(extent.rounds, extent.blocks, extent.samples, margin=margin),
        timed_by=timed_by,
    )
    return Identity(plan, {}, "", {}, NO_MACHINE, {}, mark=samples_hash)


def summary_of(samples: Samples, plan: Study, run: str) -> Summary:
    if plan.timed_by:
        rounds = zip(samples.cases, rounds_by_case(samples), strict=True)
        return Summary(FORMAT, run, tuple(summarize_unpaired(plan, *case) for case in rounds))
    cases = zip(samples.cases, observed_cases(samples, plan.compare), strict=True)
    return Summary(FORMAT, run, tuple(summarize_case(plan, *case) for case in cases))
