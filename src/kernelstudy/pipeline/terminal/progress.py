"""Show a run's progress. It is drawn only between cases, so it never disturbs a timed call."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

_BAR_WIDTH = 20


def duration_text(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def say(text: str, transient: bool = False) -> None:
    """Show a line of progress. A terminal redraws it in place. A log omits it if `transient`."""
    _show(text, transient, share=None)


def _show(text: str, transient: bool, share: float | None) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    if _keeps_one_line():
        line = _status_line(text, share)
    elif text and not transient:
        line = f"{text}\n"
    else:
        return
    with suppress(OSError):  # a closed pipe must not stop the run
        sys.stdout.flush()
        os.write(1, line.encode(encoding))


def _keeps_one_line() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _status_line(text: str, share: float | None) -> str:
    """The control codes and text that redraw the line.

    rich's `Live` cannot do this, since several processes draw the same line.
    """
    from rich.console import Console
    from rich.control import Control
    from rich.progress_bar import ProgressBar
    from rich.segment import ControlType
    from rich.text import Text

    console = Console(force_jupyter=False)
    with console.capture() as captured:
        console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 0)))
        label = Text(text)
        # A line that wrapped could not be erased.
        label.truncate(console.width - 1, overflow="crop")
        console.print(label, end="", no_wrap=True)
        if share is not None and label.cell_len + _BAR_WIDTH + 2 < console.width:
            console.print(" ", end="")
            console.print(ProgressBar(total=1, completed=share, width=_BAR_WIDTH), end="")
    return captured.get()


@dataclass
class Progress:
    label: str
    cases: int
    left_s: float | None = None  # the whole run's remaining time, at the start of this step
    start: float = field(default_factory=time.monotonic)

    def show(self, done: int = 0) -> None:
        elapsed = time.monotonic() - self.start
        count = f"{done}/{self.cases}" if _keeps_one_line() else str(self.cases)
        text = f"{self.label}: {count} {'case' if self.cases == 1 else 'cases'}"
        if self.left_s is not None:
            text += f", about {duration_text(max(1, self.left_s - elapsed))} left"
        elif done:
            text += f", about {duration_text(elapsed * (self.cases / done - 1))} left in this step"
        _show(text, transient=done > 0, share=done / max(1, self.cases))
