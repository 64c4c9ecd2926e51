"""Start a process that forks a study's workers (a server), or forks servers (the preloader)."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO


def start_module(
    module: str,
    channel: int,
    *arguments: str,
    environment: Mapping[str, str],
    folder: Path,
    output: int,  # the descriptor for the process's stdout and stderr
    stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> "subprocess.Popen[bytes]":
    """Run `python -m module channel ...` in a new session. It inherits the descriptor `channel`."""
    folder.mkdir(parents=True, exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(channel), *arguments],
        stdin=stdin,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=environment,
        pass_fds=[channel],
        start_new_session=True,
    )
