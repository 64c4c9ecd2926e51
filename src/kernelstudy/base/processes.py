"""Set up, fork and kill the processes that run variants, and describe how one ended."""

import ctypes
import mmap
import os
import random
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from kernelstudy.base import cgroups

_PR_SET_PDEATHSIG, _CUDA_NOT_INITIALIZED = 1, 3
_padding: list[object] = []


def be_expendable() -> None:
    """Make this process die with its parent, be the OOM killer's first pick, and dump no core."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def ending(status: int) -> str:
    """How a process ended, in words, from its `subprocess` return code."""
    if status >= 0:
        return f"ended the process with status {status}"
    if -status == signal.SIGKILL and cgroups.has_killed_for_memory():
        return "got SIGKILL, probably since its container ran out of memory"
    with suppress(ValueError):
        return f"crashed with {signal.Signals(-status).name}"
    return f"crashed with signal {-status}"


def can_fork() -> bool:
    """Whether this process may fork: only on Linux, and only before it has initialized CUDA.

    A fork is unsafe on macOS, and CUDA fails in the child of a process that has initialized it.
    """
    if sys.platform != "linux":
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return True
    return bool(driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == _CUDA_NOT_INITIALIZED)


def scatter_memory() -> None:
    """Shift the addresses of all later allocations by a random amount, as a fresh start would.

    Addresses affect speed. Without this, all processes forked from one parent would get the same
    addresses, and a lucky or unlucky layout would repeat in every round.
    """
    draw = random.Random()
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * draw.randrange(1, 1 << 14)))
    _padding.extend(bytes(draw.randrange(1, 1 << 9)) for _ in range(draw.randrange(1 << 12)))
    _padding.extend(bytes(draw.randrange(1 << 9, 1 << 14)) for _ in range(draw.randrange(1 << 7)))
