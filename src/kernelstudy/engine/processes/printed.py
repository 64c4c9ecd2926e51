"""Collect what workers and variants print, and hide any credentials before it reaches a log."""

import fcntl
import os
import tempfile
import weakref

from kernelstudy.base.credentials import redacted

KEPT_BYTES = 1 << 20  # a long output is cut to this many bytes from each end
_GAP = b"[The output is too long, so its middle is left out.]\n"


class Printed:
    """Collects output in a file without a name, so that no crash can leave the raw text on disk.

    Processes append to copies of its descriptor. They may write at any moment, and what they write
    while the file is being emptied is lost. So it is emptied only once it is large.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._read_bytes, self._kept = 0, b""
        weakref.finalize(self, self._file.close)

    def drain(self) -> None:
        """Move new output from the file into memory, keeping only the ends of a long output.

        Call this regularly, or a variant that prints in a loop fills the disk.
        """
        size = os.fstat(self.descriptor).st_size
        start = min(self._read_bytes, size)  # opening /dev/stdout may have truncated the file
        if size - start > 2 * KEPT_BYTES:
            first = self._kept + os.pread(self.descriptor, KEPT_BYTES, start)
            self._kept = _ends(first, os.pread(self.descriptor, KEPT_BYTES, size - KEPT_BYTES))
        else:
            self._kept += os.pread(self.descriptor, size - start, start)
            if len(self._kept) > 3 * KEPT_BYTES:
                self._kept = _ends(self._kept, self._kept)
        self._read_bytes = size
        if size > KEPT_BYTES:
            self._read_bytes = self._file.truncate(0)

    def take(self) -> str:
        """What was printed since the last call, with its credentials hidden."""
        self.drain()
        data, self._kept = self._kept, b""
        return redacted(data.decode(errors="replace"))


def _ends(first: bytes, last: bytes) -> bytes:
    """The start of `first` and the end of `last`, in whole lines, so no credential is cut up."""
    start = first[: first.rfind(b"\n", 0, KEPT_BYTES) + 1].partition(_GAP)[0]
    return start + _GAP + last[-KEPT_BYTES:].partition(b"\n")[2]
