"""Build a `Profile`, by running a model's step under torch's profiler or reading a trace."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.quiet_profiler import detach, profiling
from kernelstudy.base.frameworks.torch_private import is_profiling
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.profiling.calls import Key, Recording, values_in
from kernelstudy.profiling.entry import Entry
from kernelstudy.profiling.profile import Profile
from kernelstudy.profiling.recorder import Recorder, module_key
from kernelstudy.profiling.replay.obstacles import obstacle_to
from kernelstudy.profiling.timing.attribution import Tally, Timeline, read_timeline
from kernelstudy.profiling.timing.event_arguments import recording_of
from kernelstudy.profiling.timing.trace_file import HOW_TO_RECORD

_PLAIN_RUNS, _PROFILED_RUNS = 3, 3  # the first unprofiled run also serves as the warm-up


def capture(step: Callable[..., object], /, *args: Any, **kwargs: Any) -> Profile:
    """Profile where `step(*args, **kwargs)` spends its time. This calls it seven times."""
    if not callable(step):
        raise InputError(f"capture takes a model or a function, and not a {type(step).__name__}.")
    if is_profiling():
        raise InputError("torch's profiler is running already. Call capture outside it.")
    recorder = Recorder(step, args, kwargs)
    with ExitStack() as stack:
        stack.callback(recorder.state.give_back)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        recorder.record()
        recorder.save_trained_weights()
        plain_us = min(_time_us(recorder.prepared()) for _ in range(_PLAIN_RUNS))
        if torch.cuda.is_initialized():
            stack.callback(detach)
        marks = stack.enter_context(_marking(recorder.modules.values()))
        runs = [_profiled(recorder.prepared(), folder, marks) for _ in range(_PROFILED_RUNS)]
    whole_us, timelines = [time_us for time_us, _ in runs], [timeline for _, timeline in runs]
    between_us = min(whole - one.busy_us for whole, one in zip(whole_us, timelines, strict=True))
    timeline = _least(timelines)
    # Each operator's share is of the unprofiled step's time, since the profiler's overhead lies
    # mostly between operators. The unprofiled step may have been preempted, so cap its time at the
    # profiled step's time.
    step_us = min(plain_us, timeline.busy_us + between_us)
    profile = _profile(timeline, step_us, recorder.recordings)
    return replace(profile, overhead=max(0.0, min(whole_us) / plain_us - 1))


def read_trace(file: Path) -> Profile:
    timeline = read_timeline(file, {})
    described = [tally.arguments for tally in timeline.tallies.values() if tally.arguments]
    if not described:
        raise InputError(f"{file}: has no call of a torch operator. {HOW_TO_RECORD}")
    if not any(arguments.shapes for arguments in described):
        raise InputError(f"{file}: has no shapes. {HOW_TO_RECORD}")
    return _profile(timeline, timeline.span_us, {})


def _time_us(step: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    step()
    wait()
    return (time.perf_counter() - start) * 1e6


def _profiled(
    step: Callable[[], object], folder: Path, marks: dict[str, Key]
) -> tuple[float, Timeline]:
    """Profile one step and read its trace at once, since torch can save only the latest trace."""
    device = "cuda" if torch.cuda.is_initialized() else None
    with profiling(use_device=device, record_shapes=True) as profiler:
        time_us = _time_us(step)
    profiler.export_chrome_trace(str(file := folder / "trace.json"))
    return time_us, read_timeline(file, marks)


def _least(timelines: list[Timeline]) -> Timeline:
    """The last timeline, with each call's shortest time in any run, to filter out preemption."""
    *earlier, last = timelines
    for key, tally in last.tallies.items():
        others = filter(None, (timeline.tallies.get(key) for timeline in earlier))
        alike = [other.times_us for other in others if len(other.times_us) == len(tally.times_us)]
        calls = zip(tally.times_us, *alike, strict=True)
        tally.times_us = [min(filter(None, times_us), default=0.0) for times_us in calls]
    return last


@contextmanager
def _marking(modules: Iterable[Any]) -> Iterator[dict[str, Key]]:
    """Annotate each call of `modules` in the trace. Yields their keys, by annotation name."""
    marks: dict[str, Key] = {}
    open_spans: list[Any] = []

    def enter(module: Any, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            marks[name := f"kernelstudy module {len(marks)}"] = module_key(module, (args, kwargs))
            open_spans.append(torch.autograd.profiler.record_function(name).__enter__())

    def leave(*_: object) -> None:
        if not torch.compiler.is_compiling() and open_spans:
            open_spans.pop().__exit__(None, None, None)

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield marks


def _profile(timeline: Timeline, step_us: float, recordings: dict[Key, Recording]) -> Profile:
    tallies = {key: tally for key, tally in timeline.tallies.items() if tally.time_us}
    # Streams and threads may overlap, and the shares must not add up to more than the whole.
    step_us = max(step_us, timeline.busy_us)
    by_dtype = Counter({DTYPES[0]: 0})
    for (_, _, dtypes), tally in tallies.items():
        by_dtype.update(dict.fromkeys(set(dtypes) & set(DTYPES), round(tally.time_us)))
    ((dtype, _),) = by_dtype.most_common(1)
    entries = [
        _entry(key, tally, step_us, recordings.get(key) or _from_the_trace(key, tally, dtype))
        for key, tally in sorted(tallies.items(), key=lambda item: -item[1].time_us)
    ]
    return Profile(entries, step_us, timeline.device, dtype, torch.get_num_threads())


def _from_the_trace(key: Key, tally: Tally, list_dtype: str) -> Recording:
    if tally.crosses_devices:
        return Recording(obstacle="it copies between devices")
    if not tally.arguments or not key[0].startswith("aten::"):
        return Recording(obstacle="it runs code that is not torch's own")
    return recording_of(key[0], tally.arguments, list_dtype)


def _entry(key: Key, tally: Tally, step_us: float, recording: Recording) -> Entry:
    name, shapes, dtypes = key
    if "" in dtypes and recording.calls:  # a trace omits the dtypes within a list
        given = values_in(recording.calls[0].arguments.values())
        by_shape = {value.shape: value.dtype for value in given}
        dtypes = tuple(own or by_shape.get(s, "") for s, own in zip(shapes, dtypes, strict=True))
    figures = len(tally.times_us), tally.time_us, tally.time_us / step_us
    return Entry(name, shapes, dtypes, *figures, obstacle_to(recording), recording, key)
