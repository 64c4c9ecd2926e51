"""What every rule runs: python -m kernelstudy.pipeline.stage WORK RULE [WILDCARD ...]."""

import importlib
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.errors import KernelstudyError, storage_error
from kernelstudy.base.files import write_json
from kernelstudy.model.records import FORMAT
from kernelstudy.pipeline import owners
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import say

INTERRUPTED = 130


@dataclass(frozen=True)
class StageError:
    """Left for `kernelstudy run`, since Snakemake passes on neither a message nor a status."""

    format: int
    status: int
    message: str


def main(work: str, rule: str, *wildcards: str) -> int:
    job = Job(Path(work).absolute())
    try:
        with owners.at_work(job):
            importlib.import_module(f"{__package__}.{rule}").run(job, *wildcards)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (KernelstudyError, OSError) as raised:
        error = storage_error(raised) if isinstance(raised, OSError) else raised
        say("")
        print(f"kernelstudy: {error}", file=sys.stderr)
        with suppress(OSError):
            if not job.error_file.exists():
                write_json(job.error_file, StageError(FORMAT, error.status, str(error)))
        return error.status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
