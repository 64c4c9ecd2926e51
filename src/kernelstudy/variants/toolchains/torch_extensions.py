"""Keep apart the C++ and CUDA extensions that variants have torch build."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelstudy.base.locks import holding

_MESSAGE_LINES = 12


@contextmanager
def own_extensions(folder: Path) -> Iterator[None]:
    """torch keeps one build for each name, and two candidates often choose the same name."""
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
    with holding(folder.with_name(f"{folder.name}.lock")):
        for stale in folder.glob("*/lock"):  # of a build that was killed: torch would wait for ever
            stale.unlink()
        yield


def compiler_lines(output: str) -> str:
    """Those around its first error."""
    lines = output.strip().splitlines()
    first = next((i for i, line in enumerate(lines) if "error:" in line), None)
    if first is None:
        first = next((i for i, line in enumerate(lines) if "error" in line), 0)
    shown = lines[max(0, first - 2) :][:_MESSAGE_LINES]
    return "\n".join(line for line in shown if "-DTORCH_EXTENSION_NAME" not in line)
