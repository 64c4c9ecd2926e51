"""Collect what workers and variants print, and hide any credentials before it reaches a log."""

import os
import tempfile
import weakref

from kernelstudy.base.credentials import redacted


class Printed:
    """Collects output in a file without a name, so that no crash can leave the raw text on disk.

    Processes write to copies of its descriptor, and so all share one position in it. They may write
    at any moment, so `take` neither moves that position nor truncates the file.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        self._taken_bytes = 0
        weakref.finalize(self, self._file.close)

    def take(self) -> str:
        """All that was printed since the last call, with its credentials hidden."""
        new_bytes = max(0, os.fstat(self.descriptor).st_size - self._taken_bytes)
        data = os.pread(self.descriptor, new_bytes, self._taken_bytes)
        self._taken_bytes += len(data)
        return redacted(data.decode(errors="replace"))
