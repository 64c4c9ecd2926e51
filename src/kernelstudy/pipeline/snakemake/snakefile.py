"""The functions that the Snakefile calls, so that it holds no logic itself."""

import atexit
import math
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernelstudy.base import shipped
from kernelstudy.base.errors import KernelstudyError, print_error
from kernelstudy.base.hashing import document_hash
from kernelstudy.base.system import gpu_memory_bytes
from kernelstudy.method.looks import job_ends
from kernelstudy.model.records import Phase
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.prepare import preloaded, prepare
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.cache_folders import cache_settings
from kernelstudy.pipeline.snakemake.options import launcher_of, only_looks
from kernelstudy.pipeline.snakemake.preview import preview
from kernelstudy.store.run import timed_steps
from kernelstudy.study.freezing.snapshot import take_snapshot

DEFAULT_STUDY = "ragged-rmsnorm"
# A build may hold 5 copies of a case's tensors on the GPU, as when it autotunes, and 1 GiB for
# CUDA's context.
_BUILD_COPIES, _CONTEXT_BYTES = 5, 1 << 30
_held = ExitStack()  # holds the run's lock and the preloader until Snakemake ends
atexit.register(_held.close)


def open_job(config: Mapping[str, Any], dry_run: bool = False) -> Job:
    """The job for this Snakemake process.

    `kernelstudy run` has prepared it already, and sets `work` in `config`. A user who runs
    Snakemake directly sets `study`, and the job is prepared here.
    """
    os.environ.update(owners.claimed(os.environ))
    if "work" in config:
        return Job(Path(config["work"]).absolute())
    study = str(config.get("study", DEFAULT_STUDY))
    out = os.path.abspath(str(config.get("out", ".")))
    again, quick = (str(config.get(key)).lower() in ("true", "1") for key in ("again", "quick"))
    # A cluster's job reads the Snakefile again, and gets the run's folder from this variable. If it
    # hashed the sources again, an edit in the meantime would lead it to another run.
    prepared = f"KERNELSTUDY_WORK_{document_hash([study, out, again, quick])[:16]}"
    if prepared in os.environ:
        stored_rounds, _, work = os.environ[prepared].partition(" ")
        return Job(Path(work), int(stored_rounds))
    try:
        snapshot = adjusted(take_snapshot(shipped.find_study(study)), quick)
        launcher = launcher_of((), config.get("describe_with"))
        if dry_run or only_looks(_command_line()):
            return preview(snapshot, Path(out), _held, again, launcher)
        ready = prepare(snapshot, Path(out), _held, again, launcher=launcher)
    except (KernelstudyError, OSError, MemoryError) as raised:
        sys.exit(print_error(raised).status)
    job = ready.job
    os.environ.update(ready.secrets)
    os.environ.update(cache_settings(job) | {prepared: f"{job.stored_rounds} {job.work}"})
    os.environ.update(_held.enter_context(preloaded(ready, os.environ)))
    return job


def _command_line() -> list[str]:
    """Snakemake's own arguments. There are none if another program calls its API."""
    return sys.argv[1:] if "snakemake" in Path(sys.argv[0]).parts[-2:] else []


def stage_command(job: Job) -> str:
    words = [
        sys.executable,
        "-P",
        "-m",
        "kernelstudy.pipeline.snakemake.stage",
        os.path.relpath(job.work),
    ]
    return shlex.join(words)


def builds(job: Job) -> list[str]:
    return [job.receipt(f"build/{variant}/{slice}") for variant, slice in job.build_steps()]


def build_threads(job: Job, variant: str, slice: str, cores: int) -> int:
    """Snakemake's `threads` for a build: cores * (GPU memory that it needs / all GPU memory).

    Builds that run together then fit on the GPU. On a host without a GPU, which only submits jobs
    to a cluster, a build takes one thread.
    """
    if job.study.device != "cuda" or not gpu_memory_bytes():
        return 1
    cases = job.to_build(job.study.variant(variant), int(slice))
    largest_bytes = max((case.problem.held_bytes for case, _ in cases), default=0)
    return math.ceil(cores * (_BUILD_COPIES * largest_bytes + _CONTEXT_BYTES) / gpu_memory_bytes())


def before(job: Job, phase: Phase, shard: str, round: str = "0") -> list[str]:
    """The input files of a timed job: the output of its shard's previous job, or of the builds.

    A shard is a group of cases. A shard's jobs run in order, since each decides which variants the
    next one times. If a job runs several rounds, its output is named after the last of them.
    """
    protocol, steps = job.study.protocol, timed_steps(job.study)
    counts = {"reported": protocol.rounds, "selection": protocol.selection_rounds}
    for earlier, number in reversed(steps[: steps.index((phase, int(round)))]):
        if number + 1 in job_ends(counts.get(earlier, 1)):
            return [job.receipt(f"{earlier}/{shard}/{number}")]
    return builds(job)
