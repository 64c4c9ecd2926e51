"""Read the events of a Chrome trace that torch's profiler wrote."""

import gzip
import math
import zlib
from pathlib import Path

import msgspec

from kernelstudy.base.errors import InputError

MAX_BYTES, MAX_EVENTS = 1 << 30, 5_000_000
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
    text = _text(file)
    if text.count(b'"ph"') > MAX_EVENTS:
        raise _too_large(file)
    trace = msgspec.json.decode(text, type=_Trace | list[Event], strict=False)
    events = trace.trace_events if isinstance(trace, _Trace) else trace
    return [
        event for event in events if event.ph == "X" and event.dur >= 0 and math.isfinite(event.end)
    ]


def _text(file: Path) -> bytes:
    if not file.is_file():
        raise InputError(f"{file}: no such file. Name a trace of torch's profiler.")
    if file.stat().st_size > MAX_BYTES:
        raise _too_large(file)
    if file.suffix != ".gz":
        return file.read_bytes()
    try:
        with gzip.open(file) as stream:
            size = stream.seek(MAX_BYTES + 1)  # finds the size without holding the data
            if size > MAX_BYTES:
                raise _too_large(file)
            stream.seek(0)
            return stream.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{file}: is damaged: {error}. {HOW_TO_RECORD}") from None


def _too_large(file: Path) -> InputError:
    return InputError(
        f"{file}: a trace has at most {MAX_BYTES >> 30} GiB and {MAX_EVENTS:,} events. "
        "Record fewer steps, or leave out with_stack."
    )
