"""Start Snakemake on a prepared job. If it fails, raise the error of the rule that failed.

A *stage* is the process that one Snakemake job runs; see `stage.py`.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

from kernelstudy.base import shipped
from kernelstudy.base.errors import (
    EvidenceError,
    InputError,
    KernelstudyError,
    MissingError,
    error_of,
)
from kernelstudy.base.files import read_json
from kernelstudy.base.locks import holding
from kernelstudy.base.system import suspect_memory_cap_bytes
from kernelstudy.pipeline.disk_space import require_space
from kernelstudy.pipeline.job import WorkFolder
from kernelstudy.pipeline.prepare import Prepared, preloaded
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.cache_folders import cache_settings
from kernelstudy.pipeline.snakemake.stage import StageError
from kernelstudy.store.folder import RAW

_LOG_LINES, _USAGE = 15, 2
_POLL_S, _STOP_S, _CANCEL_S = 1, 2, 30


def launch(prepared: Prepared, target: str, options: Sequence[str] = ()) -> None:
    """Run Snakemake up to `target`. The user's `options` come last, and so override ours."""
    job = prepared.job
    arguments = target, "--snakefile", str(shipped.SNAKEFILE), "--cores", str(prepared.cores)
    environment = stage_environment(job) | dict(prepared.secrets)
    try:
        with preloaded(prepared, environment) as address:
            run_snakemake(job, [*arguments, *options], environment | address, prepared.locks)
    except KernelstudyError:
        # Remove a run that failed before it had any record, as when a kernel does not compile.
        if job.error_file.exists() and not (job.run.path / RAW).exists():
            shutil.rmtree(job.run.path, ignore_errors=True)
        raise


def run_snakemake(
    job: WorkFolder,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    locks: Sequence[int],
    on_poll: Callable[[], object] | None = None,
) -> None:
    """Run Snakemake, and wait until all its stages have ended. Calls `on_poll` each second."""
    command = sys.executable, "-P", "-m", "snakemake", "--config", "work=.", "--directory", "."
    log = job.log("snakemake")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as chatter:
        process = subprocess.Popen(
            [*command, *arguments], cwd=job.work, env=environment, stderr=chatter, pass_fds=locks
        )
        try:
            while on_poll and process.poll() is None:
                on_poll()
                time.sleep(_POLL_S)
            status = process.wait()
        finally:
            _stop(process)
            with holding(job.stages_lock):
                pass
    if status:
        raise _error(job, status)


def stage_environment(job: WorkFolder) -> dict[str, str]:
    """The stages' environment, with paths made absolute, since stages run in another folder."""
    environment = owners.claimed(os.environ) | cache_settings(job)
    for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
        if environment.get(name):
            folders = environment[name].split(os.pathsep)
            environment[name] = os.pathsep.join(map(os.path.abspath, folders))
    if os.sep in environment.get("CXX", ""):
        environment["CXX"] = os.path.abspath(environment["CXX"])
    return environment


def _stop(snakemake: "subprocess.Popen[bytes]") -> None:
    """Wait 2 s for Snakemake to end, and then interrupt it and its stages.

    A terminal's Ctrl-C reaches every process, but a notebook's interrupt reaches only this one.
    """
    with suppress(subprocess.TimeoutExpired):
        snakemake.wait(_STOP_S)
        return
    with suppress(psutil.Error):
        for stage in psutil.Process(snakemake.pid).children():
            stage.send_signal(signal.SIGINT)
    snakemake.send_signal(signal.SIGINT)  # Snakemake then cancels a cluster's jobs
    try:
        snakemake.wait(_CANCEL_S)
    except subprocess.TimeoutExpired:
        snakemake.kill()
        snakemake.wait()


def _error(job: WorkFolder, status: int) -> Exception:
    require_space(job.work)
    log = job.log("snakemake")
    lines = log.read_text(errors="replace").strip().splitlines()
    if status == _USAGE and lines:
        problem = lines[-1].rpartition("error: ")[2]
        return InputError(f"{problem}. See the command's --help, and `snakemake --help`.")
    if not job.error_file.exists():
        tail = "\n".join(lines[-_LOG_LINES:])
        if cap_bytes := suspect_memory_cap_bytes():
            return MissingError(
                f"a stage probably ran out of memory, which is capped at {cap_bytes / 2**30:.2g} "
                f"GiB here. Raise the cap; the same command resumes. The end of {log}:\n{tail}"
            )
        return EvidenceError(
            f"Snakemake stopped; the same command resumes. The end of {log}:\n{tail}"
        )
    error = read_json(job.error_file, StageError)
    return error_of(error.status, error.message)
