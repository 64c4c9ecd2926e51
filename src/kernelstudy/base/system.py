"""Query the system's cores and memory, and run its command-line tools."""

import os
import resource
import subprocess
from functools import cache

from kernelstudy.base import cgroups


def usable_cores() -> int:
    """The cores that this process may use.

    A container's CPU quota is rounded down, since a thread beyond it would be throttled.
    """
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return max(1, min(cores, int(cgroups.cpu_quota_cores() or cores)))


def usable_memory_bytes() -> int:
    """The machine's memory, or a container's share of it."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, cgroups.memory_limit_bytes() or installed)


@cache
def gpu_memory_bytes() -> int:
    """The memory of the largest NVIDIA GPU, or 0. It asks nvidia-smi, so CUDA does not start."""
    told = tool_output("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
    return max((int(mib) << 20 for mib in told.split() if mib.isdecimal()), default=0)


def suspect_memory_cap_bytes() -> int | None:
    """The memory cap that may explain a silent crash: `ulimit -v`, or a container's."""
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        return address_space
    return cgroups.memory_limit_bytes() if cgroups.has_killed_for_memory() else None


def tool_output(*command: str) -> str:
    """Run a command and return its stdout, or "" if it is missing, fails or takes over 60 s."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
