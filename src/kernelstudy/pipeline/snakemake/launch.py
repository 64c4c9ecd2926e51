"""Start Snakemake on a prepared job, and turn its failure back into the stage's own error."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from kernelstudy.base import shipped
from kernelstudy.base.errors import EvidenceError, InputError, MissingError, error_of
from kernelstudy.base.files import read_json
from kernelstudy.base.locks import holding
from kernelstudy.base.system import suspect_memory_cap_bytes
from kernelstudy.pipeline.disk_space import require_space
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.prepare import Prepared, preloaded
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.cache_folders import cache_settings
from kernelstudy.pipeline.snakemake.stage import StageError
from kernelstudy.store.folder import RAW

_LOG_LINES, _USAGE = 15, 2
_STOP_S, _CANCEL_S = 2, 30


def launch(prepared: Prepared, target: str, options: Sequence[str] = ()) -> None:
    """`options` are Snakemake's own, and override these. No stage outlives this call."""
    job = prepared.job
    command = [
        *(sys.executable, "-P", "-m", "snakemake", target),
        *("--snakefile", str(shipped.SNAKEFILE), "--directory", ".", "--config", "work=."),
        *("--cores", str(prepared.cores), *options),
    ]
    log = job.log("snakemake")
    log.parent.mkdir(parents=True, exist_ok=True)
    environment = _environment(job) | dict(prepared.secrets)
    with preloaded(prepared, environment) as address, log.open("wb") as chatter:
        process = subprocess.Popen(
            command,
            cwd=job.work,
            env=environment | address,
            stderr=chatter,
            pass_fds=prepared.locks,
        )
        try:
            status = process.wait()
        finally:
            _stop(process)
            with holding(job.stages_lock):
                pass
    if status:
        raise _error(job, status)


def _environment(job: Job) -> dict[str, str]:
    """Stages run in the working folder, so paths from the user's folder are made absolute."""
    environment = owners.claimed(os.environ) | cache_settings(job)
    for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
        if environment.get(name):
            folders = environment[name].split(os.pathsep)
            environment[name] = os.pathsep.join(map(os.path.abspath, folders))
    if os.sep in environment.get("CXX", ""):
        environment["CXX"] = os.path.abspath(environment["CXX"])
    return environment


def _stop(snakemake: "subprocess.Popen[bytes]") -> None:
    """A terminal's Ctrl-C reaches every process. A notebook's reaches only this one."""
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


def _error(job: Job, status: int) -> Exception:
    require_space(job.work)
    log = job.log("snakemake")
    lines = log.read_text(errors="replace").strip().splitlines()
    if status == _USAGE and lines:
        problem = lines[-1].rpartition("error: ")[2]
        return InputError(f"{problem}. See `kernelstudy run --help` and `snakemake --help`.")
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
    if not (job.run.path / RAW).exists():  # such as a kernel that does not compile: no evidence
        shutil.rmtree(job.run.path, ignore_errors=True)
    return error_of(error.status, error.message)
