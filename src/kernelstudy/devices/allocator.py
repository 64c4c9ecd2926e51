"""Keep kernelstudy's own allocations from changing what a variant pays for memory.

glibc's malloc has two adaptive thresholds. At first it mmaps each block of 128 KiB or more, so the
block's pages are faulted in on every use. Once it has freed such a block, it serves all smaller
ones from its heap, and keeps twice as much free memory there. One large temporary of ours could
therefore make a kernel several times as fast for the rest of the process.

`mallopt` cannot read these two thresholds, and setting one stops them from adapting for good. So
this module reads and sets them in glibc's `struct malloc_par`. With any other allocator it does
nothing.
"""

import ctypes
import re
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kernelstudy.devices.host_memory import libc

_FIRST_THRESHOLD_BYTES, _LAST_THRESHOLD_BYTES = 128 << 10, 32 << 20  # the mmap threshold's range
_FILLING_BLOCKS = {8192: 256, 1024: 512, 128: 2048, 24: 4096}  # how many of each size in bytes
_LIBC_DATA = re.compile(r"^(\w+)-(\w+) rw-p .*/libc[.-][^/]*$", re.MULTILINE)
# The struct is private, so it is found in libc's data by three fields that malloc never changes.
# Since glibc 2.10 it has begun with the first four fields below. Later versions add fields for huge
# pages before n_mmaps_max, hence the gap of variable length.
_MALLOC_PAR = re.compile(
    b"(?P<trim_threshold>.{8})%b(?P<mmap_threshold>.{8})%b.{12,48}?%b.{4}(?P<no_dyn_threshold>%b)"
    % (
        re.escape(struct.pack("=Q", 128 << 10)),  # top_pad
        re.escape(struct.pack("=Q", 8)),  # arena_test
        re.escape(struct.pack("=i", 65536)),  # n_mmaps_max
        re.escape(struct.pack("=i", 0)),  # 0, unless the user has fixed the thresholds
    ),
    re.DOTALL,
)


@dataclass(frozen=True)
class Thresholds:
    trim_bytes: int  # malloc returns the heap's free top to the system above this size
    mmap_bytes: int  # a block of this size or more gets new pages
    fixed: int  # 1 if malloc does not adapt the thresholds


@cache
def _fields() -> tuple[ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int] | None:
    maps = Path("/proc/self/maps")
    found = []
    for mapping in _LIBC_DATA.finditer(maps.read_text(errors="replace") if maps.exists() else ""):
        start, stop = (int(address, 16) for address in mapping.groups())
        matches = _MALLOC_PAR.finditer(ctypes.string_at(start, stop - start))
        found += [(start, match) for match in matches]
    if len(found) != 1:
        return None
    start, match = found[0]
    return (
        ctypes.c_size_t.from_address(start + match.start("trim_threshold")),
        ctypes.c_size_t.from_address(start + match.start("mmap_threshold")),
        ctypes.c_int.from_address(start + match.start("no_dyn_threshold")),
    )


def thresholds() -> Thresholds | None:
    fields = _fields()
    return fields and Thresholds(*(field.value for field in fields))


def set_thresholds(wanted: Thresholds | None) -> None:
    if wanted and (fields := _fields()):
        trim, mmap, fixed = fields
        trim.value, mmap.value, fixed.value = wanted.trim_bytes, wanted.mmap_bytes, wanted.fixed


def off_the_heap() -> AbstractContextManager[None]:
    """Make malloc mmap our own large blocks, so that they leave no free heap for a variant."""
    return _changed(mmap_bytes=_FIRST_THRESHOLD_BYTES)


def reusing_pages() -> AbstractContextManager[None]:
    """Make malloc keep freed pages. Page faults can be most of the time that NumPy takes."""
    return _changed(mmap_bytes=_LAST_THRESHOLD_BYTES, trim_bytes=2 * _LAST_THRESHOLD_BYTES)


@contextmanager
def _changed(**sizes_bytes: int) -> Iterator[None]:
    before = thresholds()
    try:
        set_thresholds(before and replace(before, **sizes_bytes, fixed=1))
        yield
    finally:
        set_thresholds(before)


def fill_free_chunks() -> None:
    """Fill the small gaps in the heap with blocks that are never freed, as in a fresh process.

    Without gaps, a small long-lived block lands among a call's temporaries, and can keep malloc
    from returning their pages. A user's short script behaves that way, so the timed process should
    too.
    """
    for size_bytes, count in _FILLING_BLOCKS.items():
        for _ in range(count):
            libc.malloc(size_bytes)


def heap_top() -> int:
    """The address at which the heap ends, which moves as malloc grows and trims it."""
    if not _fields():
        return 0
    libc.sbrk.argtypes, libc.sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    return int(libc.sbrk(0))
