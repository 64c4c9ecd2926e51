"""Store what the `judge` command timed as a run, using the pipeline's own rules."""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import write_bytes, write_json
from kernelstudy.judge.candidates import seeded
from kernelstudy.judge.messages import Measured
from kernelstudy.model.provenance import run_name
from kernelstudy.pipeline.job import STATE, Job
from kernelstudy.pipeline.opened_files import mark_opened
from kernelstudy.pipeline.prepare import mark_of, prepare
from kernelstudy.pipeline.rules import audit, freeze, report, summarize
from kernelstudy.pipeline.run_names import name_run
from kernelstudy.store.folder import PROVENANCE, RunFolder, record_name
from kernelstudy.study.freezing.snapshot import Snapshot


def stored_seed(snapshot: Snapshot, out: Path) -> int | None:
    """Find a finished run of this same study in `out`, and return its seed, or None.

    `judge` draws a random seed, which is part of a run's name, so each stored run's seed is tried,
    newest first. Raises if this machine cannot time the study.
    """
    identity = name_run(snapshot, partial(mark_of, out.absolute() / STATE)).identity
    files = (out / "provenance" / identity.plan.name).glob(f"*/{PROVENANCE}")
    for file in sorted(files, key=lambda file: -file.stat().st_mtime):
        with suppress(EvidenceError):
            stored = RunFolder(file.parent).provenance()
            seed = stored.identity.plan.protocol.seed
            name = run_name(replace(identity, plan=seeded(identity.plan, seed)), 1)
            if stored.digest and name == file.parent.name:
                return seed
    return None


def keep_run(snapshot: Snapshot, out: Path, seed: int, measured: Measured | None) -> Job:
    """Store, audit and report the run. `measured` is None if the run is already stored."""
    with ExitStack() as held:
        job = prepare(replace(snapshot, study=seeded(snapshot.study, seed)), out, held).job
        if measured:
            freeze.run(job)
            _store(job, measured)
            summarize.run(job)
        if "report" not in job.finished_steps():
            audit.run(job)
            report.run(job)
    return job


def _store(job: Job, measured: Measured) -> None:
    provenance = job.run.provenance()
    write_json(job.run.path / PROVENANCE, replace(provenance, one_worker=True))
    for record in measured.records:
        machine, versions = provenance.identity.machine, provenance.identity.versions
        record = replace(record, run=provenance.run, machine=machine, versions=versions)
        write_json(job.run.path / record_name(record.phase, 0, record.round), record)
    if measured.evidence.exists():
        shutil.copytree(measured.evidence, job.run.path, dirs_exist_ok=True)
    mark_opened(job, measured.opened)
    write_bytes(job.log("judge"), measured.printed.encode())
