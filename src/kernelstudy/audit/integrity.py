"""Check that a run's files match their hashes, and that kernelstudy could have made its plan."""

from kernelstudy.audit.plan import check_problems, check_rules, check_study
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_json
from kernelstudy.model.provenance import Provenance, digest_of, run_name
from kernelstudy.store.folder import (
    CODE,
    MAX_FILE_BYTES,
    PROVENANCE,
    RAW,
    SOURCES,
    RunFolder,
    record_name,
)
from kernelstudy.store.run import timed_steps


def check_provenance(folder: RunFolder) -> Provenance:
    provenance = check_seal(folder)
    check_study(provenance.identity.plan)
    check_problems(provenance.identity.plan, provenance.identity.sources)
    return provenance


def check_seal(folder: RunFolder) -> Provenance:
    """Check that the run's digest and name are the hashes of what provenance.json holds.

    Also check that this release knows each version of the method's rules that the run used.
    """
    provenance = folder.provenance()
    if not provenance.digest:
        raise EvidenceError(
            f"{PROVENANCE}: the run is unfinished. Run its command again, or remove this folder "
            "if the study, its sources or the tools have changed since."
        )
    document = read_json(folder.path / PROVENANCE, dict)
    if digest_of(document) != provenance.digest:
        raise EvidenceError(f"{PROVENANCE}: does not match its own digest")
    if run_name(document["identity"], provenance.repeat) != provenance.run:
        raise EvidenceError(f"{PROVENANCE}: its plan, sources and machine are not this run's")
    check_rules(document["identity"]["plan"].get("rules", {}))
    return provenance


def check_files(folder: RunFolder, provenance: Provenance) -> int:
    """Check every file's hash, and return the number of files.

    Only names found in the folder are opened, so no stored path can lead out of it.
    """
    present = folder.evidence_files()
    if odd := min(provenance.files.keys() ^ set(present), default=""):
        raise EvidenceError(
            f"{odd}: {'is not part of the run' if odd in present else 'is missing'}"
        )
    for name in present:
        if (folder.path / name).stat().st_size > MAX_FILE_BYTES:
            raise EvidenceError(f"{name}: is larger than the {MAX_FILE_BYTES} bytes that it can be")
        if folder.hash_of(name, provenance.identity.plan.rules) != provenance.files[name]:
            raise EvidenceError(f"{name}: has changed since the run was sealed")
    sources = provenance.opened | provenance.identity.sources
    frozen = {f"{SOURCES}/{name}": digest for name, digest in sources.items()}
    for name in sorted({*frozen, *(n for n in present if n.startswith(f"{SOURCES}/"))}):
        if frozen.get(name) != provenance.files.get(name):
            raise EvidenceError(f"{name}: is not the source that was frozen")
    for builds in provenance.builds.values():
        for name in (name for build in builds.values() for name in build.code):
            if not name.startswith(f"{CODE}/") or name not in provenance.files:
                raise EvidenceError(f"{name}: is missing")
    return len(present)


def check_record_names(provenance: Provenance) -> None:
    """Refuse a file in raw/ that the plan does not call for. `read_run` finds any missing one."""
    plan = provenance.identity.plan
    planned = {
        record_name(phase, shard, round)
        for shard in range(len(plan.shards))
        for phase, round in timed_steps(plan)
    }
    if odd := min({n for n in provenance.files if n.startswith(f"{RAW}/")} - planned, default=""):
        raise EvidenceError(f"{odd}: is not in the plan")
