"""Hold what workers and variants print, which may show a credential."""

import tempfile
import weakref

from kernelstudy.base.credentials import redacted


class Printed:
    """A file without a name, so that no crash or `kill -9` can leave its text behind.

    Processes write to copies of its descriptor, and so all share one position in it.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        weakref.finalize(self, self._file.close)

    def take(self) -> str:
        """All that was printed since the last call, with its credentials hidden."""
        self._file.seek(0)
        text = self._file.readall().decode(errors="replace")
        self._file.seek(0)
        self._file.truncate()
        return redacted(text)
