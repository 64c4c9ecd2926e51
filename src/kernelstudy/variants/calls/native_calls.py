"""Time the calls that a Python variant makes into compiled code of its own, on a CPU."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter_ns
from types import FrameType
from typing import Any

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.problem import Read

_TORCH_NAMESPACES = ("aten", "prim", "prims", "mkldnn", "mkl", "onednn", "quantized", "profiler")
_C_FUNCTION = ctypes.CFUNCTYPE(None).__mro__[1]  # the base of every ctypes function
_OWN_RANGE, _WHOLE_RANGE = "kernelstudy: own", "kernelstudy: call"


class NativeShare:
    """Measures the share of a call's time that is spent in the variant's own compiled code.

    That is code reached through an extension or ctypes. torch operators that an extension calls do
    not count.
    """

    def run(
        self, buffers: Buffers, call: Callable[[], object], read: Read, changed: Sequence[int]
    ) -> float:
        buffers.restore(changed)
        with _Watch().watching() as watch:
            start_ns = perf_counter_ns()
            call()
            share = watch.ctypes_ns / (perf_counter_ns() - start_ns)
        if watch.has_met_an_extension:
            buffers.restore(changed)
            share += _share_of_extensions(call)
        return min(1.0, share)


def _share_of_extensions(call: Callable[[], object]) -> float:
    from torch.autograd import profiler

    with (
        profiler.profile() as seen,
        profiler.record_function(_WHOLE_RANGE),
        _Watch(lambda: profiler.record_function(_OWN_RANGE)).watching(),
    ):
        call()
    events = seen.function_events
    own_us = sum(event.self_cpu_time_total for event in events if event.name == _OWN_RANGE)
    return float(own_us / sum(e.cpu_time_total for e in events if e.name == _WHOLE_RANGE))


class _Watch:
    """Sees each call into compiled code, and can wrap the variant's own in a profiler range."""

    def __init__(self, new_range: Callable[[], Any] | None = None) -> None:
        self.has_met_an_extension, self.ctypes_ns = False, 0
        self._new_range, self._ranges, self._event_ns = new_range, list[Any](), 0

    @contextmanager
    def watching(self) -> Iterator["_Watch"]:
        """Install the hooks. `setprofile` misses ctypes calls, so `errcheck` marks their ends."""
        found: list[Any] = [x for x in gc.get_objects() if issubclass(type(x), _C_FUNCTION)]
        functions, earlier = [one for one in found if not one.errcheck], sys.getprofile()
        for function in functions:
            function.errcheck = self._after_ctypes
        sys.setprofile(self._on_event)
        try:
            yield self
        finally:
            sys.setprofile(earlier)
            for function in functions:
                del function.errcheck

    def _after_ctypes(self, result: object, function: object, arguments: object) -> object:
        return arguments  # ctypes then returns the result unchanged

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and frame.f_code is _Watch._after_ctypes.__code__:
            self.ctypes_ns += perf_counter_ns() - self._event_ns
        elif event.startswith("c_") and _is_own(function):
            self.has_met_an_extension = True
            if self._new_range and event == "c_call":
                self._ranges.append(self._new_range().__enter__())
            elif self._ranges:
                self._ranges.pop().__exit__(None, None, None)
        self._event_ns = perf_counter_ns()


def _is_own(function: Any) -> bool:
    """Whether a C function is the variant's: not Python's, an installed package's or Inductor's."""
    module = getattr(function, "__module__", None) or "builtins"
    if module.startswith("torch._ops."):
        return module.split(".")[2] not in _TORCH_NAMESPACES
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top.startswith("pybind11") or module.endswith(".kernel"):
        return False
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return top != "torch" and "-packages/" not in file  # site-packages, or dist-packages
