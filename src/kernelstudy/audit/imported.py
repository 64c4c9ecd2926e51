"""Audit an imported run: its plan, name and statistics must all follow from its samples.csv."""

from kernelstudy.audit import derived, integrity
from kernelstudy.audit.result import Audit, Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import FORMAT, read_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.model.provenance import Identity, Provenance
from kernelstudy.model.study import NAME
from kernelstudy.store.folder import PROVENANCE, SAMPLES, SUMMARY, RunFolder
from kernelstudy.store.imported.plan import MAX_CSV_BYTES, identity_of, summary_of
from kernelstudy.store.imported.samples import read_samples
from kernelstudy.store.imported.sheet import open_sheet
from kernelstudy.store.run import Run


def audit_imported(folder: RunFolder) -> Audited:
    provenance = _checked_provenance(folder)
    files = integrity.check_files(folder, provenance)
    name = f"{SAMPLES}.gz" if f"{SAMPLES}.gz" in provenance.files else SAMPLES
    if other := min(provenance.files.keys() - {name, SUMMARY}, default=""):
        raise EvidenceError(f"{other}: is not part of an imported run")
    data, plan = read_bytes(folder.path / name, MAX_CSV_BYTES), provenance.identity.plan
    try:
        samples = read_samples(open_sheet(name, data), mark=".")
        if not {*samples.variants}.issuperset(side for pair in plan.compare for side in pair):
            raise EvidenceError(f"{PROVENANCE}: compares a variant that {name} lacks")
        identity = identity_of(
            samples, bytes_hash(data), plan.name, plan.compare, plan.protocol.margin, plan.timed_by
        )
    except InputError as error:
        raise EvidenceError(str(error)) from None
    if identity.mark != provenance.identity.mark:
        raise EvidenceError(f"{name}: these are not the samples that were imported")
    if (
        _derived_parts(identity) != _derived_parts(provenance.identity)
        or provenance.builds
        or provenance.inputs
    ):
        raise EvidenceError(f"{PROVENANCE}: its plan is not the one that {name} gives")
    run, summary = Run(folder, provenance, []), summary_of(samples, plan, provenance.run)
    derived.check_summary(run, summary)
    pairing = "unpaired" if plan.timed_by else "paired"
    checked = (
        f"{files} files match their hashes",
        f"{len(samples.line)} imported samples are {pairing}, and each is there once",
        "every statistic follows from them",
        "no output was checked, and the intervals assume that the rounds were independent",
    )
    return Audited(
        run, summary, Audit(FORMAT, provenance.run, provenance.digest, "samples", checked, ())
    )


def _derived_parts(identity: Identity) -> object:
    """The parts of an identity that follow from the samples. The rest may vary by release."""
    plan, protocol = identity.plan, identity.plan.protocol
    variants = [(variant.name, variant.kind) for variant in plan.variants]
    extent = protocol.rounds, protocol.blocks, protocol.samples
    blanks = identity.sources, identity.versions, identity.machine, plan.device, plan.quick
    return plan.cases, variants, extent, blanks


def _checked_provenance(folder: RunFolder) -> Provenance:
    provenance = integrity.check_seal(folder)
    plan = provenance.identity.plan
    if not (NAME.fullmatch(plan.name) and plan.compare and 0 <= plan.protocol.margin < 1):
        raise EvidenceError(f"{PROVENANCE}: its plan is not a valid study")
    return provenance
