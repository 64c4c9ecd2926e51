"""Measure where a call's time goes: operators or kernels, copies, page faults and waits."""

import math
import mmap
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from time import perf_counter_ns
from typing import Any, NamedTuple, TypeAlias

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.frameworks.quiet_profiler import profiling
from kernelstudy.base.frameworks.torch_operators import OPERATOR, computes
from kernelstudy.model.records import Breakdown
from kernelstudy.variants.calls.gpu_kernels import tallied, with_kernels

_MOST_CALLS, _BUDGET_US, _PAGES = 3, 20_000, 64
_SETTLING_CALLS = 12
# The profile is dropped if the profiled call took over 1.5 x the unprofiled time, plus 10 us for
# each recorded event.
_MOST_SLOWDOWN, _EVENT_US = 1.5, 10
_COPIES = ("aten::copy_", "aten::cat")
_MARK = "kernelstudy call"
Call: TypeAlias = Callable[[], object]
Span: TypeAlias = tuple[int, int, str]  # its start and end in nanoseconds, and its name


class Timed(NamedTuple):
    time_us: float
    host_us: float
    faults: int


def break_down(
    device: str, prepared: Callable[[], Call], finish: Callable[[Any], object] = id
) -> Breakdown | None:
    """Time one call, and profile another. Returns None unless the device is a CPU or CUDA.

    `prepared` does the untimed setup and returns the call, and `finish` waits for its result. A
    short call's figures are the median of three calls, since a preemption could spoil one.
    """
    if device not in ("cpu", "cuda"):
        return None
    runs = [timed(prepared(), finish)]
    calls = _MOST_CALLS if runs[0].time_us * _MOST_CALLS < _BUDGET_US else 1
    # The heap may grow during the first calls. Timed samples come after that, so make up to 12 more
    # calls, and keep only the last ones.
    more = min(_SETTLING_CALLS, int(_BUDGET_US / runs[0].time_us)) if calls > 1 else 0
    runs = [*runs, *(timed(prepared(), finish) for _ in range(more))][-calls:]
    time_us, host_us, faults = sorted(runs)[len(runs) // 2]
    faults_us = round(faults * _fault_us(), 3) if faults else 0.0
    found = Breakdown(time_us, faults * mmap.PAGESIZE, faults_us)
    if "torch" not in sys.modules or torch_private.is_profiling():
        return found
    if device == "cuda":
        call = prepared()
        return with_kernels(replace(found, host_us=host_us), lambda: finish(call()))
    return _with_operators(found, *_least_profiled(prepared, finish, calls))


def _least_profiled(
    prepared: Callable[[], Call], finish: Callable[[Any], object], calls: int
) -> tuple[float, list[Span]]:
    """Profile `calls` calls, and return the time and operators of the fastest one."""
    marking, times_us = sys.modules["torch"].autograd.profiler.record_function, []
    with profiling() as profile:
        for _ in range(calls):
            call = prepared()
            with marking(_MARK):
                times_us.append(timed(call, finish).time_us)
    spans = torch_private.operator_spans(profile)
    marks = sorted(span for span in spans if span[2] == _MARK)
    if len(marks) != calls:  # the variant has used the profiler itself
        return math.inf, []
    time_us, (start_ns, end_ns, _) = min(zip(times_us, marks, strict=True))
    return time_us, [s for s in spans if start_ns <= s[0] <= end_ns and OPERATOR.fullmatch(s[2])]


def timed(call: Call, finish: Callable[[Any], object] = id) -> Timed:
    before, start_ns = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, perf_counter_ns()
    result = call()
    host_us = (perf_counter_ns() - start_ns) / 1000
    finish(result)
    del result
    time_us = (perf_counter_ns() - start_ns) / 1000
    return Timed(time_us, host_us, resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)


@cache
def _fault_us() -> float:
    """The cost of one page fault here: the time to map, touch and unmap a page."""

    def touch() -> None:
        with mmap.mmap(-1, _PAGES * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
            pages[:: mmap.PAGESIZE] = bytes(_PAGES)

    return min(timed(touch).time_us for _ in range(_MOST_CALLS)) / _PAGES


def _with_operators(plain: Breakdown, profiled_us: float, spans: Sequence[Span]) -> Breakdown:
    if profiled_us > _MOST_SLOWDOWN * plain.time_us + _EVENT_US * (len(spans) + 1):
        return plain  # the call was disturbed, and an operator would get the blame
    copies = _outermost([span for span in spans if span[2] in _COPIES])
    # `computes` leaves out views such as `reshape`, so only the copy inside one is counted.
    operators = tallied(_outermost([span for span in spans if computes(span[2])]))
    within_us = sum(operator.time_us for operator in operators)
    return replace(
        plain,
        copies_us=round(sum(time_us for _, time_us in copies), 3),
        outside_us=round(max(0, min(plain.time_us, profiled_us) - within_us), 3),
        operators=tuple(operators),
    )


def _outermost(spans: Sequence[Span]) -> Iterator[tuple[str, float]]:
    covered_ns = 0
    for start_ns, end_ns, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start_ns >= covered_ns:
            covered_ns = end_ns
            yield name, (end_ns - start_ns) / 1000
