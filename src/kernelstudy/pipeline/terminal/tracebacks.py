"""Find the tracebacks of variants' exceptions in a run's logs."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from kernelstudy.model.records import Fault
from kernelstudy.pipeline.job import Job

_START = b"Traceback (most recent call last)"


def logs_with_tracebacks(job: Job, faults: Iterable[Fault]) -> list[Path]:
    if not any(fault.cause == "error" for fault in faults):
        return []
    return [log for log in sorted((job.work / "logs").rglob("*.log")) if _START in log.read_bytes()]


def first_traceback(log: Path) -> str:
    """The text of a log's first traceback. `check` prints it, since it deletes its logs on exit."""
    start, *rest = log.read_bytes().partition(_START)[2].decode(errors="replace").splitlines()
    frames = list(takewhile(lambda line: line.startswith(" "), rest))
    return "\n".join([_START.decode() + start, *rest[: len(frames) + 1]])
