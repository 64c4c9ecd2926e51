"""What every rule runs: python -m kernelstudy.pipeline.stage WORK STAGE [ARGUMENT ...]."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.errors import KernelstudyError, storage_error
from kernelstudy.evidence.files import write_json
from kernelstudy.evidence.records import FORMAT
from kernelstudy.pipeline import building, concluding, measuring, owners, selecting
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.progress import say

INTERRUPTED = 130


@dataclass(frozen=True)
class StageError:
    """Left for `kernelstudy run`, since Snakemake passes on neither a message nor a status."""

    format: int
    status: int
    message: str


def run_stage(job: Job, arguments: list[str]) -> None:
    match arguments:
        case ["build", variant, slice]:
            building.build(job, variant, int(slice))
        case ["check", shard]:
            building.check(job, int(shard))
        case ["screening", shard]:
            selecting.screening(job, int(shard))
        case ["selection", shard, round]:
            selecting.round_(job, int(shard), int(round))
        case ["pilot", shard]:
            measuring.pilot(job, int(shard))
        case ["round", shard, round]:
            measuring.round_(job, int(shard), int(round))
        case [name]:
            getattr(concluding, name)(job)


def main(work: str, *arguments: str) -> int:
    job = Job(Path(work).absolute())
    try:
        with owners.at_work(job):
            run_stage(job, list(arguments))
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
