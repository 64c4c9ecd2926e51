"""Give each variant its own folder for the C++ and CUDA extensions that torch builds."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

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
        if any(folder.glob("*/*.failed")):
            _refuse_failed_builds()
        earlier = set(_unbuilt(folder))  # these may only have been interrupted
        yield
        for mark in set(_unbuilt(folder)) - earlier:
            mark.touch()


def _unbuilt(folder: Path) -> Iterator[Path]:
    """The failure mark for each build that has no library, and that is not running now."""
    for recipe in folder.glob("*/build.ninja"):
        targets = re.findall(r"(?m)^default (.+)$", recipe.read_text(errors="replace"))
        if not any((recipe.parent / name).exists() for name in ("lock", *targets)):
            yield _failure_mark(recipe.parent)


@cache
def _refuse_failed_builds() -> None:
    """Make a build that has failed in an earlier process fail at once in this one.

    A variant may catch the error and fall back to torch. torch keeps only builds that succeed, so
    each new process would compile again, for up to a minute, while the device's lock is held.
    """
    torch_private.refuse_extension_builds(lambda build: _failure_mark(build).exists())


def _failure_mark(build: Path) -> Path:
    """The file that marks a failure of this recipe and these sources, which may differ by case."""
    inputs = sorted(file for file in build.iterdir() if file.suffix in (".ninja", ".cpp", ".cu"))
    digest = hashlib.sha256(b"\0".join(file.read_bytes() for file in inputs))
    return build / f"{digest.hexdigest()}.failed"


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
