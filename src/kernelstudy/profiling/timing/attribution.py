"""Give each microsecond of a trace to at most one entry, which is a line of the profile.

An entry is the outermost operator that has a kernel of its own, or an annotated module around it.
On a CPU, its time is the duration of the operator's event. On CUDA, it is the time of the kernels
that the operator launched.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import msgspec

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.quiet_profiler import ON_THE_GPU
from kernelstudy.base.frameworks.torch_operators import OPERATOR, computes
from kernelstudy.base.frameworks.torch_private import is_composite
from kernelstudy.profiling.calls import Key, key_of
from kernelstudy.profiling.timing.event_arguments import Arguments, overload_of
from kernelstudy.profiling.timing.trace_file import HOW_TO_RECORD, Event, read_events


class _Link(msgspec.Struct):
    """The id that links a kernel to the innermost operator or annotation that launched it."""

    id: int = msgspec.field(default=0, name="External id")


@dataclass
class Tally:
    arguments: Arguments | None = None  # the first call's arguments, if this is an operator
    times_us: list[float] = field(default_factory=list)  # one time for each call
    crosses_devices: bool = False

    @property
    def time_us(self) -> float:
        return sum(self.times_us)


@dataclass(frozen=True)
class Timeline:
    device: str
    span_us: float  # from the first operator's start to the last one's end, or the last kernel's
    tallies: dict[Key, Tally] = field(default_factory=dict)

    @property
    def busy_us(self) -> float:
        return sum(tally.time_us for tally in self.tallies.values())


def read_timeline(file: Path, marks: dict[str, Key]) -> Timeline:
    """Read a trace. `marks` maps the name of each module's annotation to that module's entry."""
    try:
        return _timeline(read_events(file), marks)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(
            f"{file}: is damaged, or is no trace of torch's profiler: {error}. {HOW_TO_RECORD}"
        ) from None


def _timeline(events: Sequence[Event], marks: dict[str, Key]) -> Timeline:
    kernels = [event for event in events if event.cat in ON_THE_GPU]
    on_host = [
        event
        for event in events
        if event.cat == "cpu_op" or (event.cat == "user_annotation" and event.name in marks)
    ]
    start = min((event.ts for event in (*on_host, *kernels)), default=0)
    end = max((event.end for event in (*on_host, *kernels)), default=0)
    timeline = Timeline("cuda" if kernels else "cpu", end - start)
    threads = defaultdict(list)
    for event in on_host:
        threads[event.pid, event.tid].append(event)
    owners: dict[int, tuple[Tally, int]] = {}  # by event id: the tally, and which of its calls
    for thread in threads.values():
        for event, tally, is_outermost in _owned(thread, marks, timeline):
            if kernels:
                owners[_link(event)] = tally, len(tally.times_us) - 1
            elif is_outermost:
                tally.times_us[-1] += event.dur
    owners.pop(0, None)
    for kernel in kernels:
        if found := owners.get(_link(kernel)):
            owner, call = found
            owner.times_us[call] += kernel.dur
        else:  # no operator launched it, as with a Triton kernel or a CUDA graph
            owner = timeline.tallies.setdefault((kernel.name, (), ()), Tally())
            owner.times_us.append(kernel.dur)
        owner.crosses_devices |= kernel.name.startswith(("Memcpy HtoD", "Memcpy DtoH"))
    return timeline


def _link(event: Event) -> int:
    return msgspec.json.decode(event.args, type=_Link).id


def _owned(
    thread: list[Event], marks: dict[str, Key], timeline: Timeline
) -> Iterator[tuple[Event, Tally, bool]]:
    """Yield (event, its entry's tally, whether it is an outermost operator) for one thread."""
    module_end = operator_end = float("-inf")
    tally = Tally()
    events = sorted(thread, key=lambda event: (event.ts, -event.dur))
    for place, event in enumerate(events):
        # Test nesting by the event's middle, since its rounded ends may overlap a neighbour.
        middle = event.ts + event.dur / 2
        if middle < operator_end:
            yield event, tally, False
        elif event.name in marks and middle >= module_end:
            module_end, tally = event.end, timeline.tallies.setdefault(marks[event.name], Tally())
            tally.times_us.append(0.0)
            yield event, tally, False
        elif arguments := _own_arguments(event, timeline.device, _nested(events, place)):
            operator_end = event.end
            if middle >= module_end:
                key = key_of(event.name, arguments.tensors())
                tally = timeline.tallies.setdefault(key, Tally(arguments))
                tally.times_us.append(0.0)
            yield event, tally, True
        elif middle < module_end:
            yield event, tally, False


def _nested(events: Sequence[Event], place: int) -> Iterator[str]:
    """The names of the events within `events[place]`. The events are sorted by their start."""
    later = map(events.__getitem__, range(place + 1, len(events)))
    return (x.name for x in takewhile(lambda x: x.ts + x.dur / 2 < events[place].end, later))


def _fills_its_own_result(nested: Iterable[str]) -> bool:
    """Whether a composite operator allocates, but calls nothing that computes.

    Then it has a kernel after all, as `max_pool1d` has on a CPU when it needs no gradient.
    """
    allocates = False
    for name in nested:
        if computes(name):
            return False
        allocates |= name.startswith("aten::empty")
    return allocates


def _own_arguments(event: Event, device: str, nested: Iterable[str]) -> Arguments | None:
    """An operator's arguments. None for any other event, and if it only calls other operators."""
    if not OPERATOR.fullmatch(event.name):
        return None
    arguments = msgspec.json.decode(event.args, type=Arguments)
    operator = overload_of(event.name, arguments.types or ())
    if operator and is_composite(operator, device) and not _fills_its_own_result(nested):
        return None
    return arguments
