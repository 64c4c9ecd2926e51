"""torch's profiler, without the lines that it prints as it starts and stops."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STDERR = 2


@contextmanager
def profiling(**options: Any) -> Iterator[Any]:
    """Use autograd's profiler: `torch.profiler` imports the compiler, which takes seconds."""
    profiler = sys.modules["torch"].autograd.profiler.profile(use_kineto=True, **options)
    with _silenced():
        profiler.__enter__()
    try:
        yield profiler
    finally:
        with _silenced():
            profiler.__exit__(None, None, None)


@contextmanager
def _silenced() -> Iterator[None]:
    """Redirect file descriptor 2. The profiler prints from C++, and so bypasses `sys.stderr`."""
    with open(os.dup(_STDERR), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), _STDERR)
