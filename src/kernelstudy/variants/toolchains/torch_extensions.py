"""Give each variant its own folder for the C++ and CUDA extensions that torch builds."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelstudy.base.locks import holding

_MESSAGE_LINES = 12
_STDOUT = 1


@contextmanager
def own_extensions(folder: Path) -> Iterator[None]:
    """Build in `folder`. torch caches builds by name, and two variants may use the same name."""
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
    with holding(folder.with_name(f"{folder.name}.lock")):
        for stale in folder.glob("*/lock"):  # left by a killed build; torch would wait for ever
            stale.unlink()
        yield


@contextmanager
def noting_output() -> Iterator[Callable[[], str]]:
    """Capture stdout, and yield a function that returns it so far.

    If a variant calls torch's `load` with `verbose=True`, the compiler's errors go only to stdout,
    and not into the exception.
    """

    def printed() -> str:
        sys.stdout.flush()
        return os.pread(file.fileno(), os.fstat(_STDOUT).st_size, 0).decode(errors="replace")

    sys.stdout.flush()
    with tempfile.TemporaryFile() as file, os.fdopen(os.dup(_STDOUT), "w") as log:
        os.dup2(file.fileno(), _STDOUT)
        try:
            yield printed
        finally:
            log.write(printed())
            os.dup2(log.fileno(), _STDOUT)


def compiler_lines(output: str) -> str:
    """Up to 12 lines of a compiler's output, from just before its first error."""
    lines = output.strip().splitlines()
    first = next((i for i, line in enumerate(lines) if "error:" in line), None)
    if first is None:
        first = next((i for i, line in enumerate(lines) if "error" in line), 0)
    shown = lines[max(0, first - 2) :][:_MESSAGE_LINES]
    return "\n".join(line for line in shown if "-DTORCH_EXTENSION_NAME" not in line)
