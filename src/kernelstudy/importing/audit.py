"""Audit an imported run. Its samples are its only evidence, so its name derives from them."""

from kernelstudy.audit import derived, integrity
from kernelstudy.audit.auditing import Audit, Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import read_bytes, read_json
from kernelstudy.base.formats import FORMAT
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.importing.plan import MAX_CSV_BYTES, identity_of, summary_of
from kernelstudy.importing.samples import read_samples
from kernelstudy.importing.sheet import open_sheet
from kernelstudy.model.provenance import Provenance, digest_of, run_name
from kernelstudy.model.study import NAME
from kernelstudy.store.folder import PROVENANCE, SAMPLES, SUMMARY, RunFolder
from kernelstudy.store.run import Run


def audit_imported(folder: RunFolder) -> Audited:
    provenance = _checked_provenance(folder)
    files = integrity.check_files(folder, provenance)
    name = f"{SAMPLES}.gz" if f"{SAMPLES}.gz" in provenance.files else SAMPLES
    for other in sorted(provenance.files.keys() - {name, SUMMARY}):
        raise EvidenceError(f"{other}: is no part of an imported run")
    data, plan = read_bytes(folder.path / name, MAX_CSV_BYTES), provenance.identity.plan
    try:
        samples = read_samples(open_sheet(name, data), mark=".")
        if not {*samples.variants}.issuperset(side for pair in plan.compare for side in pair):
            raise EvidenceError(f"{PROVENANCE}: compares a variant that {name} lacks")
        identity = identity_of(
            samples, bytes_hash(data), plan.name, plan.compare, plan.protocol.margin, plan.rules
        )
    except InputError as error:
        raise EvidenceError(str(error)) from None
    if identity.mark != provenance.identity.mark:
        raise EvidenceError(f"{name}: these are not the samples that were imported")
    if identity != provenance.identity or provenance.builds or provenance.inputs:
        raise EvidenceError(f"{PROVENANCE}: its plan is not the one that {name} gives")
    run, summary = Run(folder, provenance, []), summary_of(samples, plan, provenance.run)
    derived.check_summary(run, summary)
    checked = (
        f"{files} files have their hashes",
        f"{len(samples.line)} imported samples are paired, and each is there once",
        "every statistic follows from them",
        "no output was checked, and the intervals assume that the rounds were independent",
    )
    return Audited(
        run, summary, Audit(FORMAT, provenance.run, provenance.digest, "samples", checked, ())
    )


def _checked_provenance(folder: RunFolder) -> Provenance:
    provenance, document = folder.provenance(), read_json(folder.path / PROVENANCE, dict)
    if digest_of(document) != provenance.digest:
        raise EvidenceError(f"{PROVENANCE}: does not match its own digest")
    if run_name(document["identity"], provenance.repeat) != provenance.run:
        raise EvidenceError(f"{PROVENANCE}: its plan and samples are not this run's")
    plan = provenance.identity.plan
    if not (NAME.fullmatch(plan.name) and plan.compare and 0 <= plan.protocol.margin < 1):
        raise EvidenceError(f"{PROVENANCE}: its plan is not a valid study")
    return provenance
