"""torch's profiler, without the lines that it prints as it starts and stops."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STDERR = 2


@contextmanager
def profiling(**options: Any) -> Iterator[Any]:
    """`torch.profiler` wraps this one, and imports torch's compiler, which takes seconds."""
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
    """Those lines come from C++, so `sys.stderr` never sees them."""
    with open(os.dup(_STDERR), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), _STDERR)
