"""Say where the tracebacks of variants' exceptions are."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernelstudy.model.records import Fault
from kernelstudy.pipeline.job import Job

_START = b"Traceback (most recent call last)"


def logs_with_tracebacks(job: Job, faults: Iterable[Fault]) -> list[Path]:
    if not any(fault.cause == "error" for fault in faults):
        return []
    return [log for log in sorted((job.work / "logs").rglob("*.log")) if _START in log.read_bytes()]


def kept_copy(logs: Iterable[Path]) -> Path:
    """For a command that removes its folder as it ends."""
    with tempfile.NamedTemporaryFile(prefix="kernelstudy-", suffix=".log", delete=False) as copy:
        copy.writelines(log.read_bytes() for log in logs)
    return Path(copy.name)
