"""Run torch's profiler silently, and *detach* it: shut down CUPTI, which slows later launches."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ON_THE_GPU = ("kernel", "gpu_memcpy", "gpu_memset")  # a trace's categories of GPU work
_STDERR, _THREADS, _TEARDOWN, _TEARDOWN_S = 2, "/proc/self/task", "TEARDOWN_CUPTI", 1.0


@contextmanager
def profiling(detaches: bool = False, **options: Any) -> Iterator[Any]:
    """Profile the block silently. With `detaches`, torch shuts CUPTI down afterwards.

    This uses autograd's profiler, since `torch.profiler` imports the compiler, which takes seconds.
    """
    profiler = sys.modules["torch"].autograd.profiler.profile(use_kineto=True, **options)
    with _silenced(), _tearing_down(False):  # a CUPTI shutdown would race with this start
        profiler.__enter__()
    try:
        yield profiler
    finally:
        with _silenced(), _tearing_down(detaches):
            profiler.__exit__(None, None, None)


def can_detach() -> bool:
    """Whether the profiler may be detached from the GPU.

    Before CUDA 12.6, detaching crashes CUDA graphs. A user can forbid it with TEARDOWN_CUPTI=0.
    """
    release = (sys.modules["torch"].version.cuda or "0").split(".")
    return tuple(map(int, release)) >= (12, 6) and os.environ.get(_TEARDOWN) != "0"


def detach() -> None:
    """Take the profiler off the GPU, where it would slow every later launch of this process.

    Detaching frees the names of all kernels, so read earlier traces first. torch detaches only at
    the end of a profile, in a new thread that waits for the next call of CUDA. So this takes an
    empty profile, and calls CUDA until that thread has ended.
    """
    if not can_detach():
        return
    with profiling(detaches=True, use_device="cuda", use_cpu=False):
        threads = set(os.listdir(_THREADS))
    deadline = time.monotonic() + _TEARDOWN_S
    while not threads.issuperset(os.listdir(_THREADS)) and time.monotonic() < deadline:
        time.sleep(1e-3)
        sys.modules["torch"].cuda.synchronize()


@contextmanager
def _tearing_down(is_wanted: bool) -> Iterator[None]:
    before, os.environ[_TEARDOWN] = os.environ.get(_TEARDOWN), str(int(is_wanted))
    try:
        yield
    finally:
        del os.environ[_TEARDOWN]
        if before is not None:
            os.environ[_TEARDOWN] = before


@contextmanager
def _silenced() -> Iterator[None]:
    """Redirect file descriptor 2. The profiler prints from C++, and so bypasses `sys.stderr`."""
    with open(os.dup(_STDERR), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), _STDERR)
