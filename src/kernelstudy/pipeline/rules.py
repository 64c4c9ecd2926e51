"""What the Snakefile asks for."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernelstudy.base import shipped
from kernelstudy.base.errors import KernelstudyError, storage_error
from kernelstudy.base.hashing import document_hash
from kernelstudy.model.records import Phase
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.options import launcher_of
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.store.run import timed_steps
from kernelstudy.study.freeze import take_snapshot

DEFAULT_STUDY = "ragged-rmsnorm"
_held = ExitStack()  # until Snakemake ends


def open_job(config: Mapping[str, Any]) -> Job:
    """`kernelstudy run` has prepared its job, and gives `work`; bare Snakemake gives `study`."""
    os.environ.update(owners.claimed(os.environ))
    if "work" in config:
        return Job(Path(config["work"]).absolute())
    study, out = (
        str(config.get("study", DEFAULT_STUDY)),
        os.path.abspath(str(config.get("out", "."))),
    )
    again, quick = (str(config.get(key)).lower() in ("true", "1") for key in ("again", "quick"))
    # A cluster's job reads the Snakefile again. It must join this run, whatever was edited since.
    prepared = f"KERNELSTUDY_WORK_{document_hash([study, out, again, quick])[:16]}"
    if prepared not in os.environ:
        try:
            snapshot = adjusted(take_snapshot(shipped.find_study(study)), quick)
            launcher = launcher_of((), config.get("describe_with"))
            job = prepare(snapshot, Path(out), _held, again, launcher=launcher).job
        except (KernelstudyError, OSError) as raised:
            error = storage_error(raised) if isinstance(raised, OSError) else raised
            print(f"kernelstudy: {error}", file=sys.stderr)
            sys.exit(error.status)
        os.environ[prepared] = str(job.work)
    return Job(Path(os.environ[prepared]))


def stage_command(job: Job) -> str:
    words = [sys.executable, "-P", "-m", "kernelstudy.pipeline.stage", os.path.relpath(job.work)]
    return shlex.join(words)


def builds(job: Job) -> list[str]:
    return [job.receipt(f"build/{variant}/{slice}") for variant, slice in job.build_steps()]


def before(job: Job, phase: Phase, shard: str, round: str = "0") -> list[str]:
    """A shard's timed steps go in order, since each decides who is in the next."""
    steps = timed_steps(job.study)
    if place := steps.index((phase, int(round))):
        earlier, number = steps[place - 1]
        return [job.receipt(f"{earlier}/{shard}/{number}")]
    return builds(job)
