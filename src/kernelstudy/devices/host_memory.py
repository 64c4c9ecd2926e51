"""Pages of host memory, private or shared between processes."""

import ctypes
import mmap
import os
import tempfile
import weakref

import numpy as np

from kernelstudy.model.dtypes import Array

libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class HostMemory:
    """Given another process's `descriptors`, it maps the same pages, in the same order."""

    def __init__(self, shared: bool = False, descriptors: list[int] | None = None) -> None:
        self.fresh, self.descriptors = descriptors is None, descriptors or []
        self._shared, self._given = shared, iter(list(self.descriptors))
        weakref.finalize(self, _close, self.descriptors)

    def pages(self, size_bytes: int) -> Array:
        if not self._shared:
            mapping = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        elif self.fresh:
            self.descriptors.append(descriptor := _nameless_file())
            os.ftruncate(descriptor, size_bytes)
            mapping = mmap.mmap(descriptor, size_bytes)
        else:
            mapping = mmap.mmap(next(self._given), size_bytes)
        return np.frombuffer(mapping, np.uint8)


def forbid(page: Array) -> None:
    if libc.mprotect(page.ctypes.data, mmap.PAGESIZE, 0):
        raise MemoryError(f"no page can be protected: errno {ctypes.get_errno()}")


def _nameless_file() -> int:
    """Not in /dev/shm, of which a container has only 64 MiB."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("kernelstudy")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
