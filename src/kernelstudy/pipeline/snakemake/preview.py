"""Prepare a dry run of Snakemake, without locking the run or writing to its folders."""

import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelstudy.base.files import write_json
from kernelstudy.pipeline.job import RECEIPTS, SETUP, STATE, Job, Setup
from kernelstudy.pipeline.prepare import issue_receipts
from kernelstudy.pipeline.run_names import current_job, name_run, stored_mark
from kernelstudy.study.freezing.snapshot import Snapshot

_BEFORE_SEALING = ("freeze", "build", "screening", "selection", "pilot", "reported")


@dataclass(frozen=True, kw_only=True)
class Preview(Job):
    scratch: Job  # a temporary working folder, with an empty receipt file for each finished step
    cores: int  # the core count of the machine that would time the run

    @cached_property
    def setup(self) -> Setup:
        return self.scratch.setup

    def receipt(self, name: str) -> str:
        """The path of a rule's empty output file (its *receipt*), for the dry run.

        It is in the run's own working folder if the receipts there are up to date, and otherwise in
        `scratch`. The run's own folder is preferred, since with another path Snakemake would report
        that a user's rule has a changed input.
        """
        rule = name.partition("/")[0]
        superseded = rule in _BEFORE_SEALING and _receipts_of(self.scratch, "summarize")
        if superseded or _receipts_of(self, rule) == _receipts_of(self.scratch, rule):
            return super().receipt(name)
        return self.scratch.receipt(name)


def preview(
    snapshot: Snapshot,
    out: Path,
    held: ExitStack,
    again: bool = False,
    launcher: Sequence[str] = (),
) -> Preview:
    """The job for a dry run. Its scratch folder lasts until `held` closes."""
    state = Path(os.path.abspath(out)) / STATE

    def mark() -> bytes:
        return stored_mark(state) or secrets.token_bytes(16)

    named = name_run(snapshot, mark, launcher=launcher)
    scratch = Job(Path(held.enter_context(tempfile.TemporaryDirectory()), STATE, "study", "run"))
    write_json(scratch.work / SETUP, named.setup)
    found, _ = current_job(named, state, again)
    job = Preview(found.work, scratch=scratch, cores=named.identity.machine.cores)
    issue_receipts(job, scratch.work / RECEIPTS)
    return job


def _receipts_of(job: Job, rule: str) -> set[Path]:
    place = job.work / RECEIPTS / rule
    return {file.relative_to(place) for file in (place, *place.rglob("*")) if file.is_file()}
