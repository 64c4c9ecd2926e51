"""Read the events of a Chrome trace that torch's profiler wrote."""

import math
from pathlib import Path

import msgspec

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import read_input

MAX_BYTES, MAX_EVENTS = 1 << 30, 5_000_000
_SHORTEN = "Record fewer steps, or leave out with_stack."
HOW_TO_RECORD = (
    "Record one with torch.profiler.profile(record_shapes=True), and its export_chrome_trace."
)


class Event(msgspec.Struct, gc=False):
    """One event of a trace, with times in microseconds. `args` is parsed only when needed."""

    ph: str
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")

    @property
    def end(self) -> float:
        return self.ts + self.dur


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[Event]


def read_events(file: Path) -> list[Event]:
    """The events that have a duration. Raises msgspec's errors if the file is not a trace."""
    text = read_input(file, MAX_BYTES, _SHORTEN)
    if text.count(b'"ph"') > MAX_EVENTS:
        raise InputError(f"{file}: a trace has at most {MAX_EVENTS:,} events. {_SHORTEN}")
    trace = msgspec.json.decode(text, type=_Trace | list[Event], strict=False)
    events = trace.trace_events if isinstance(trace, _Trace) else trace
    return [
        event for event in events if event.ph == "X" and event.dur >= 0 and math.isfinite(event.end)
    ]
