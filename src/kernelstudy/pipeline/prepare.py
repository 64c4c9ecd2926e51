"""Make a run's working folder ready for Snakemake."""

import os
import secrets
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kernelstudy.base.files import FORMAT, write_bytes, write_json
from kernelstudy.base.git import git_state
from kernelstudy.base.locks import holding
from kernelstudy.engine.processes import preloader_client
from kernelstudy.model.provenance import Provenance, now
from kernelstudy.pipeline.disk_space import require_space
from kernelstudy.pipeline.job import RECEIPTS, SETUP, STATE, Job
from kernelstudy.pipeline.opened_files import remove_working_copy
from kernelstudy.pipeline.run_names import MARK, current_job, name_run, stored_mark
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, PROVENANCE, SOURCES
from kernelstudy.study.freezing.snapshot import Snapshot
from kernelstudy.study.freezing.working_copy import write_tree


@dataclass(frozen=True)
class Prepared:
    job: Job
    locks: tuple[int, ...]  # file descriptors of the locks that keep other commands off this run
    cores: int  # the core count of the machine that times the run
    times_here: bool = False  # whether the run's jobs will start workers on this machine
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # environment variables


def prepare(
    snapshot: Snapshot,
    out: Path,
    held: ExitStack,
    again: bool = False,
    check: bool = False,
    launcher: Sequence[str] = (),
) -> Prepared:
    """Name the run, lock it until `held` closes, and write its working folder."""
    state = Path(os.path.abspath(out)) / STATE
    named = name_run(snapshot, partial(mark_of, state), check, launcher)
    snapshot, identity = named.snapshot, named.identity
    require_space(state)
    waiting = partial(print, "Waiting for another command that is working on this run.", flush=True)
    lock_file = state / snapshot.study.name / f"{named.first_run}.lock"
    lock = held.enter_context(holding(lock_file, on_wait=waiting))
    job, repeat = current_job(named, state, again)
    owners.take_over(job, waiting)
    if not (job.run.path / PROVENANCE).exists():
        shutil.rmtree(job.work, ignore_errors=True)
        git = git_state(snapshot.origin.parent, snapshot.paths)
        _stage(job, snapshot, Provenance(FORMAT, job.work.name, repeat, now(), identity, git))
    # Write the setup again when a run resumes: it holds the paths of interpreters and libraries,
    # which may have moved.
    write_json(job.work / SETUP, named.setup)
    if snapshot.spares and not job.sealed:
        remove_working_copy(job)
        write_tree(job.working_copy, snapshot.files, snapshot.spares)
        held.callback(remove_working_copy, job)
    job.error_file.unlink(missing_ok=True)
    issue_receipts(job, job.work / RECEIPTS)
    job = replace(job, stored_rounds=len(job.reported_rounds()))
    times_here = not launcher and not job.sealed
    return Prepared(job, (lock,), identity.machine.cores, times_here, snapshot.secrets)


def preloaded(
    prepared: Prepared, environment: Mapping[str, str]
) -> AbstractContextManager[dict[str, str]]:
    """Start the preloader, which imports the libraries once, if workers can be forked from it.

    The context yields the environment variables by which Snakemake's jobs find the preloader.
    """
    job = prepared.job
    forks = job.study.protocol.fork and not job.setup.stand_in and sys.platform == "linux"
    if prepared.times_here and forks:
        return preloader_client.started(job.study, environment, job.builds, job.log("preloader"))
    return nullcontext({})


def mark_of(state: Path) -> bytes:
    """Return the output folder's *mark*, 16 random bytes. Create it if it is missing.

    The mark is hashed into each run's name. Git ignores it, so a fresh clone measures again instead
    of finding a committed run.
    """
    with holding(state / f"{MARK}.lock"):
        if not stored_mark(state):
            write_bytes(state / IGNORE, IGNORE_ALL)
            write_bytes(state / MARK, secrets.token_bytes(16))
        return stored_mark(state)


def _stage(job: Job, snapshot: Snapshot, provenance: Provenance) -> None:
    write_tree(job.staged / SOURCES, snapshot.files)
    write_bytes(job.staged / IGNORE, IGNORE_ALL)
    write_json(job.staged / PROVENANCE, provenance)


def issue_receipts(job: Job, folder: Path) -> None:
    """Write a *receipt*, a rule's empty output file, for each step whose results are on disk.

    All other receipts are removed, so that Snakemake runs those steps.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for step in job.finished_steps():
        receipt = folder / step
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
        # Give every receipt the same mtime, so that Snakemake finds none older than its inputs.
        # That mtime does not change between commands, so a user's own rules that depend on a
        # receipt do not run again.
        issued = (job.run.path / PROVENANCE).stat().st_mtime
        os.utime(receipt, (issued, issued))
