"""Show a progress line during a long call of `bench`, in a terminal or a notebook."""

import sys
import threading
import time
from types import TracebackType
from typing import TextIO

_QUIET_S, _EVERY_S = 2.0, 1.0


class Progress:
    """Draws the line from a thread, since one step, such as compiling, may block for a minute."""

    def __init__(self) -> None:
        self.case = self.doing = ""
        self._stream, self._width = _watched_stream(), 0
        self._start, self._done = time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> "Progress":
        if self._stream:
            self._thread.start()
        return self

    def __exit__(self, *raised: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._done.set()
        if self._stream:
            self._thread.join()
        if self._width:
            self._draw("")

    def _keep_drawing(self) -> None:
        while not self._done.wait(_EVERY_S if self._width else _QUIET_S):
            words = ": ".join(filter(None, ["bench", self.case, self.doing]))
            self._draw(f"{words} ({time.monotonic() - self._start:.0f} s)")

    def _draw(self, line: str) -> None:
        assert self._stream
        self._width = max(self._width, len(line))
        self._stream.write(f"\r{line:{self._width}}" + ("" if line else "\r"))
        self._stream.flush()


def _watched_stream() -> TextIO | None:
    """The stream for progress: a notebook's output or a terminal. None if output is logged."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
