"""What one call does on a GPU, as torch's profiler sees it: its kernels, and why the GPU idles."""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import MissingError
from kernelstudy.base.frameworks import torch_private, triton_private
from kernelstudy.base.frameworks.quiet_profiler import ON_THE_GPU, profiling
from kernelstudy.base.scrub import scrub
from kernelstudy.model.records import Breakdown, Kernel, Resources

_NAME_CHARACTERS = 200
_ON_THE_HOST = ("cuda_runtime", "cuda_driver")
_ALLOCATES = ("Malloc", "Alloc", "Free")  # as in cudaMalloc, cudaHostAlloc and cuMemFree


@dataclass(frozen=True)
class _Span:
    """One event in the trace: a launch on the GPU, or a call of the CUDA API on the host."""

    name: str
    start_us: float
    end_us: float
    fields: Mapping[str, Any]

    @property
    def time_us(self) -> float:
        return self.end_us - self.start_us


def with_kernels(plain: Breakdown, call: Callable[[], object]) -> Breakdown:
    """Add the kernels and waits of `call` to `plain`. Adds nothing if profiling is forbidden."""
    cuda, launched = sys.modules["torch"].cuda, list[Any]()
    with ExitStack() as stack:
        if "triton" in sys.modules:
            with suppress(MissingError):  # spills stay unknown under an untested Triton
                stack.enter_context(triton_private.watching_launches(launched.append))
        profile = stack.enter_context(profiling(use_device="cuda", use_cpu=False))
        # The first launch waits about a millisecond for the profiler's buffers, so spend that on a
        # dummy kernel.
        torch_private.gpu_spinner()(1)
        cuda.synchronize()
        call()
        cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(str(file := Path(folder, "trace.json")))
        events = json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"]
    found, local_bytes = read_call(plain, events), dict(map(triton_private.local_bytes, launched))
    return replace(found, operators=with_local_bytes(found.operators, local_bytes))


def read_call(plain: Breakdown, events: Sequence[Mapping[str, Any]]) -> Breakdown:
    """Add a trace's kernels and waits to `plain`, ignoring events up to its first device sync."""
    on_host = _spans(events, _ON_THE_HOST)
    first = next((call for call in on_host if call.name == "cudaDeviceSynchronize"), None)
    if first is None:
        return plain
    # Select by correlation id, and not by time: the GPU's clock may be off by microseconds.
    on_host, launches = (
        [span for span in spans if span.fields["correlation"] > first.fields["correlation"]]
        for spans in (on_host, _spans(events, ON_THE_GPU))
    )
    if not launches:
        return plain
    gaps = list(_gaps(launches, first.end_us))
    allocations = [call for call in on_host if any(word in call.name for word in _ALLOCATES)]
    last_id = max(launch.fields["correlation"] for launch in launches)
    earlier = [call for call in on_host if call.fields["correlation"] < last_id]
    waits = [call for call in earlier if "Synchronize" in call.name]
    # Removing the waits could save at most the time for which the host was blocked.
    blocked_us = sum(call.time_us for call in earlier if "Memcpy" in call.name)
    blocked_us += sum(call.time_us for call in waits)
    after_waits = (gap for gap in gaps if any(gap[0] <= call.end_us <= gap[1] for call in waits))
    return replace(
        plain,
        operators=tuple(_kernels(launches)),
        waits=len(waits),
        waits_us=round(min(blocked_us, sum(end - start for start, end in after_waits)), 3),
        allocating_us=round(sum(_overlap_us(call, gaps) for call in allocations), 3),
    )


def _spans(events: Iterable[Mapping[str, Any]], categories: Sequence[str]) -> list[_Span]:
    chosen = (event for event in events if event.get("cat") in categories and event["ph"] == "X")
    spans = (_Span(e["name"], e["ts"], e["ts"] + e["dur"], e["args"]) for e in chosen)
    return sorted(spans, key=lambda span: span.start_us)


def _gaps(launches: Sequence[_Span], start_us: float) -> Iterator[tuple[float, float]]:
    """Yield the (start, end) of each time that the GPU is idle. The last ends at infinity."""
    for launch in launches:
        if launch.start_us > start_us:
            yield start_us, launch.start_us
        start_us = max(start_us, launch.end_us)
    yield start_us, float("inf")


def _overlap_us(call: _Span, gaps: Iterable[tuple[float, float]]) -> float:
    return sum(max(0, min(end, call.end_us) - max(start, call.start_us)) for start, end in gaps)


def _kernels(launches: Sequence[_Span]) -> Iterator[Kernel]:
    by_name: dict[str, list[_Span]] = {}
    for launch in launches:
        by_name.setdefault(launch.name, []).append(launch)
    for name, own in sorted(by_name.items(), key=lambda item: -sum(x.time_us for x in item[1])):
        (kernel,) = tallied((name, launch.time_us) for launch in own)
        yield replace(kernel, resources=_resources(own)) if "grid" in own[0].fields else kernel


def _resources(launches: Sequence[_Span]) -> Resources:
    longest = max(launches, key=lambda launch: launch.time_us).fields
    used_us = sum(x.time_us * min(1, float(x.fields["blocks per SM"])) for x in launches)
    # torch's estimate is 0 for a block with over 48 KiB of shared memory, as if it could not run.
    occupancy = longest["est. achieved occupancy %"] / 100
    return Resources(
        blocks=math.prod(longest["grid"]),
        threads=math.prod(longest["block"]),
        sm_share=round(used_us / (sum(launch.time_us for launch in launches) or 1), 4),
        registers=longest["registers per thread"],
        shared_bytes=longest["shared memory"],
        occupancy=occupancy if occupancy > 0 else None,
    )


def with_local_bytes(
    kernels: Iterable[Kernel], known: Mapping[tuple[str, int], int]
) -> tuple[Kernel, ...]:
    """Add each kernel's bytes of stack and spills per thread, which a trace does not give.

    `known` maps (symbol, register count) to those bytes, as the compiler reported them.
    """

    def added(kernel: Kernel) -> Kernel:
        name, resources = kernel.function, kernel.resources
        sizes = {
            size_bytes
            for (symbol, registers), size_bytes in known.items()
            if symbol == name or f"{len(name)}{name}" in symbol  # as C++ mangles it
            if resources and registers == resources.registers
        }
        if not resources or len(sizes) != 1:
            return kernel
        return replace(kernel, resources=replace(resources, local_bytes=sizes.pop()))

    return tuple(map(added, kernels))


def tallied(launches: Iterable[tuple[str, float]]) -> list[Kernel]:
    """Sum (name, time) launches by name, with the largest total first."""
    times_us: dict[str, list[float]] = {}
    for name, time_us in launches:
        times_us.setdefault(name, []).append(time_us)
    found = (
        Kernel(scrub(name)[:_NAME_CHARACTERS], len(each), round(sum(each), 3))
        for name, each in times_us.items()
    )
    return sorted(found, key=lambda kernel: -kernel.time_us)
