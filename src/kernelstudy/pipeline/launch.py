"""Start Snakemake on a prepared job, and turn its failure back into the stage's own error."""

import errno
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from kernelstudy import shipped
from kernelstudy.errors import EvidenceError, error_of, storage_error
from kernelstudy.evidence.files import read_json
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.prepare import Prepared
from kernelstudy.pipeline.stage import StageError
from kernelstudy.study.fields import usable_cores

_LOG_LINES = 15


def launch(prepared: Prepared, target: str, options: Sequence[str] = ()) -> None:
    """`options` are Snakemake's own, and override these."""
    job = prepared.job
    command = [
        *(sys.executable, "-P", "-m", "snakemake", target),
        *("--snakefile", str(shipped.WORKFLOW / "Snakefile"), "--directory", "."),
        *("--config", "work=.", "--cores", str(usable_cores()), "--quiet", "host", *options),
    ]
    log = job.log("snakemake")
    log.parent.mkdir(parents=True, exist_ok=True)
    environment = owners.claimed(os.environ) | {"KERNELSTUDY_CWD": os.getcwd()}
    with log.open("wb") as chatter:
        process = subprocess.Popen(
            command, cwd=job.work, env=environment, stderr=chatter, pass_fds=[prepared.lock]
        )
    if process.wait() == 0:
        return
    if job.error_file.exists():
        error = read_json(job.error_file, StageError)
        raise error_of(error.status, error.message)
    if not shutil.disk_usage(job.work).free >> 20:
        raise storage_error(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(job.out)))
    tail = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
    raise EvidenceError(f"Snakemake stopped; the same command resumes. The end of {log}:\n{tail}")
