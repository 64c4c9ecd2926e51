"""Give each variant its own folder for the C++ and CUDA extensions that torch builds."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from subprocess import CalledProcessError

from kernelstudy.base.frameworks import torch_private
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
        _remember_failed_builds(folder)
        yield


def forget_failed_builds(folder: Path) -> None:
    for failure in folder.glob("*.failed"):
        failure.unlink(missing_ok=True)


@cache
def _remember_failed_builds(folder: Path) -> None:
    torch_private.around_extension_builds(partial(_failing_once, folder))


@contextmanager
def _failing_once(folder: Path, build: Path) -> Iterator[None]:
    """Raise at once if this build has failed before, in any of the variant's processes.

    A variant may catch the error and fall back to torch, during its import or its first call. torch
    keeps only builds that succeed, so each new process would compile again, for up to a minute,
    while the device's lock is held.
    """
    inputs = sorted(file for file in build.iterdir() if file.suffix in (".ninja", ".cpp", ".cu"))
    digest = hashlib.sha256(b"\0".join(file.read_bytes() for file in inputs)).hexdigest()
    failure = folder / f"{digest}.failed"
    if failure.exists():
        raise RuntimeError(failure.read_text("utf-8")) from CalledProcessError(1, "ninja")
    try:
        yield
    except RuntimeError as error:
        folder.mkdir(parents=True, exist_ok=True)
        failure.write_text(str(error), "utf-8")
        raise


@contextmanager
def noting_output() -> Iterator[Callable[[], str]]:
    """Capture stdout, and yield a function that returns what has been printed so far.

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
