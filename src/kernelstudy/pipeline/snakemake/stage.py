"""The *stage*: the program that every Snakemake rule runs, with WORK LOG RULE [ARGUMENT ...]."""

import importlib
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.errors import KernelstudyError, print_error
from kernelstudy.base.files import FORMAT, write_json
from kernelstudy.model.provenance import now
from kernelstudy.pipeline.job import Job, WorkFolder
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.terminal.progress import say

INTERRUPTED = 130


@dataclass(frozen=True)
class StageError:
    """A stage's error, written to a file, since Snakemake passes on neither message nor status."""

    format: int
    status: int
    message: str


def main(work: str, log: str, rule: str, *arguments: str) -> int:
    job = Job(Path(work).absolute(), stage_log=Path(log).absolute())

    def run() -> None:
        importlib.import_module(f"kernelstudy.pipeline.rules.{rule}").run(job, *arguments)

    return run_stage(job, " ".join([rule, *arguments]), run)


def run_stage(job: WorkFolder, what: str, run: Callable[[], object]) -> int:
    """Call `run`, note in the rule's log how it ended, and return the exit status."""

    def note(text: str) -> None:
        with suppress(OSError), job.log(what).open("a", errors="backslashreplace") as stream:
            stream.write(f"{now()} {text}\n")

    try:
        with owners.at_work(job):
            note(f"Started: {what}")
            run()
    except KeyboardInterrupt:
        note("Interrupted.")
        return INTERRUPTED
    except (KernelstudyError, OSError, MemoryError) as raised:
        say("")
        error = print_error(raised)
        note(f"Failed: {error}")
        with suppress(OSError):
            if not job.error_file.exists():
                write_json(job.error_file, StageError(FORMAT, error.status, str(error)))
        return error.status
    except Exception:
        note(traceback.format_exc())
        raise
    note("Finished.")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
