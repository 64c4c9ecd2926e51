"""Tell the user how far a run has come. Only between cases, so that nothing runs beside a timer."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field


def duration_text(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def say(text: str, transient: bool = False) -> None:
    """A terminal keeps one line up to date; a log gets only the lines that are not transient."""
    if sys.stdout.isatty():
        line = f"\r\x1b[K{text}"
    elif text and not transient:
        line = f"{text}\n"
    else:
        return
    with suppress(OSError):  # a run goes on when nobody reads of it
        sys.stdout.flush()
        os.write(1, line.encode())


@dataclass
class Progress:
    label: str
    cases: int
    left_s: float | None = None  # of the whole run, at the start of this step
    done: int = 0
    start: float = field(default_factory=time.monotonic)

    def show(self) -> None:
        elapsed = time.monotonic() - self.start
        text = f"{self.label}: {self.done}/{self.cases} case{'s' * (self.cases != 1)}"
        if self.left_s is not None:
            text += f", about {duration_text(max(1, self.left_s - elapsed))} left"
        elif self.done:
            text += f", about {duration_text(elapsed * (self.cases / self.done - 1))} left of this"
        say(text if sys.stdout.isatty() else text.replace(": 0/", ": "), transient=self.done > 0)

    def advance(self) -> None:
        self.done += 1
        self.show()
