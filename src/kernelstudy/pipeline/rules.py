"""What the Snakefile asks for."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernelstudy import shipped
from kernelstudy.errors import KernelstudyError
from kernelstudy.evidence.freeze import take_snapshot
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.prepare import prepare

DEFAULT_STUDY = "ragged-rmsnorm"
_held = ExitStack()  # until Snakemake ends


def open_job(config: Mapping[str, Any]) -> Job:
    """`kernelstudy run` has prepared its job, and gives `work`; bare Snakemake gives `study`."""
    os.environ.update(owners.claimed(os.environ))
    if "work" in config:
        return Job(Path(config["work"]).absolute())
    try:
        file = shipped.find_study(str(config.get("study", DEFAULT_STUDY)))
        again = str(config.get("again")).lower() == "true"
        return prepare(take_snapshot(file), Path(str(config.get("out", "."))), _held, again).job
    except KernelstudyError as error:
        print(f"kernelstudy: {error}", file=sys.stderr)
        sys.exit(error.status)


def stage_command(job: Job) -> str:
    words = [sys.executable, "-P", "-m", "kernelstudy.pipeline.stage", os.path.relpath(job.work)]
    return shlex.join(words)


def before_round(job: Job, shard: str, round: str) -> str:
    """Rounds go in order, since a variant that fails in one is left out of the next."""
    return job.receipt(f"round/{shard}/{int(round) - 1}" if int(round) else f"pilot/{shard}")
