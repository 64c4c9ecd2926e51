"""Finish (*seal*) a run: write samples.csv and summary.json, and hash all of the run's files."""

from dataclasses import replace

import msgspec

from kernelstudy.base.files import PARTIAL, write_bytes, write_json
from kernelstudy.method.summary import Summary
from kernelstudy.model.provenance import Provenance, digest_of
from kernelstudy.model.records import Build
from kernelstudy.store.folder import PLAIN_CSV_BYTES, PROVENANCE, SAMPLES, SUMMARY, RunFolder
from kernelstudy.store.run import Run, read_run, samples_csv, summarize


def builds_of(run: Run) -> dict[str, dict[str, Build]]:
    return {
        history.case.id: {o.variant: o.build for o in history.pilot.outcomes if o.build}
        for history in run.histories()
    }


def inputs_of(run: Run) -> dict[str, list[str]]:
    return {history.case.id: history.pilot.inputs for history in run.histories()}


def seal(folder: RunFolder) -> None:
    run = read_run(folder)
    provenance = replace(run.provenance, builds=builds_of(run), inputs=inputs_of(run))
    seal_with(folder, provenance, samples_csv(run), summarize(run))


def seal_with(folder: RunFolder, provenance: Provenance, samples: bytes, summary: Summary) -> None:
    name = f"{SAMPLES}.gz" if len(samples) > PLAIN_CSV_BYTES else SAMPLES
    write_bytes(folder.path / name, samples)
    write_json(folder.path / SUMMARY, summary)
    write_provenance(folder, provenance)


def write_provenance(folder: RunFolder, provenance: Provenance) -> None:
    """Write provenance.json, with the hash of every file in the folder and a digest over all."""
    for leftover in folder.path.rglob(f".*{PARTIAL}"):  # left by a process that was killed
        leftover.unlink()
    rules = provenance.identity.plan.rules
    files = {name: folder.hash_of(name, rules) for name in folder.evidence_files()}
    document = msgspec.to_builtins(replace(provenance, files=files))
    write_json(folder.path / PROVENANCE, document | {"digest": digest_of(document)})
