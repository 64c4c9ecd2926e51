"""Map private or shared host memory, and find the sizes of the CPU's caches."""

import ctypes
import mmap
import os
import tempfile
import weakref
from pathlib import Path

import numpy as np

from kernelstudy.base.system import tool_output
from kernelstudy.model.dtypes import Array

libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_SYSCTLS = ("hw.perflevel0.l1dcachesize", "hw.perflevel0.l2cachesize", "hw.l3cachesize")
_USUAL_BYTES = (32 << 10, 1 << 20, 16 << 20)
_CPU_INFO = Path("/proc/cpuinfo")
# How much last-level cache one thread of a virtual machine is assumed to get. On a VM that reports
# 300 MiB, stores that bypass the cache were already faster at 12 MiB.
_GUEST_THREAD_BYTES = 16 << 20


class HostMemory:
    """One mapping, handed out in pieces. Given `descriptors`, it maps another process's memory."""

    def __init__(
        self, size_bytes: int, shared: bool = False, descriptors: list[int] | None = None
    ) -> None:
        self.fresh, self.descriptors = descriptors is None, descriptors or []
        weakref.finalize(self, _close, self.descriptors)
        if shared and self.fresh:
            self.descriptors.append(_nameless_file())
            os.ftruncate(self.descriptors[0], size_bytes)
        if shared:
            mapping = mmap.mmap(self.descriptors[0], size_bytes)
        else:
            mapping = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._left = np.frombuffer(mapping, np.uint8)

    def take(self, size_bytes: int) -> Array:
        taken, self._left = self._left[:size_bytes], self._left[size_bytes:]
        return taken


def forbid(page: Array) -> None:
    if libc.mprotect(page.ctypes.data, mmap.PAGESIZE, 0):
        raise MemoryError(f"no page can be protected: errno {ctypes.get_errno()}")


def release_free_pages() -> None:
    """Give malloc's free pages back to the system, where it can."""
    if trim := getattr(libc, "malloc_trim", None):
        trim(0)


def cache_bytes() -> tuple[int, int, int]:
    """The sizes of L1, L2 and the last-level cache. The last is raised to L2's if it is smaller."""
    first, second, third = (_level_bytes(level) or _USUAL_BYTES[level - 1] for level in (1, 2, 3))
    return first, second, max(second, third)


def own_cache_bytes(threads: int) -> int:
    """How much of the last-level cache `threads` threads can count on.

    A virtual machine reports its host's whole cache, which it shares with other guests.
    """
    last = cache_bytes()[-1]
    is_guest = _CPU_INFO.exists() and "hypervisor" in _CPU_INFO.read_text().split()
    return min(last, threads * _GUEST_THREAD_BYTES) if is_guest else last


def _nameless_file() -> int:
    """Open an anonymous file for shared memory. /dev/shm may have only 64 MiB in a container."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("kernelstudy")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _level_bytes(level: int) -> int:
    if not _CACHES.exists():
        size = tool_output("sysctl", "-n", _SYSCTLS[level - 1])
        return int(size) if size.isdigit() else 0
    for cache in _CACHES.glob("index*"):
        try:
            at, kind, size = ((cache / f).read_text().strip() for f in ("level", "type", "size"))
            if int(at) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10
        except (OSError, ValueError):  # a virtual machine may leave some out
            continue
    return 0
