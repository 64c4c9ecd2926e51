"""Detect which of the given files get opened by any process, without slowing that process."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")  # inotify_event: watch, mask, cookie, and a name's length of 0


@contextmanager
def _by_inotify(files: Sequence[Path]) -> Iterator[set[Path]]:
    """Watch by inotify on Linux, where many file systems keep no access times."""
    libc = ctypes.CDLL(None, use_errno=True)
    opened: set[Path] = set()
    watches: dict[int, list[Path]] = {}  # links to one file share a watch
    queue = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    try:
        for file in files:
            mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
            watch = _checked(libc.inotify_add_watch(queue, os.fsencode(file), mask))
            watches.setdefault(watch, []).append(file)
        yield opened
        with suppress(BlockingIOError):
            while events := os.read(queue, 1024 * _EVENT.size):
                for watch, happened, _, _ in _EVENT.iter_unpack(events):
                    if watch < 0:
                        raise OSError("too many files were opened to tell which")
                    if happened & _IN_OPEN:
                        opened.update(watches[watch])
    finally:
        os.close(queue)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
    return result


@contextmanager
def _by_access_time(files: Sequence[Path]) -> Iterator[set[Path]]:
    """Watch by access times, on macOS.

    macOS updates an access time only if it is older than the mtime, so access times are first set
    to 0. A symlink always counts as opened, since the user's file behind it must not be touched.
    """
    opened = {file for file in files if file.is_symlink()}
    for file in set(files) - opened:
        os.utime(file, ns=(0, file.stat().st_mtime_ns))
    yield opened
    opened.update(file for file in files if file.stat().st_atime_ns)


# `with watching(files) as opened:` fills the set `opened` when the block ends.
watching = _by_inotify if sys.platform == "linux" else _by_access_time
