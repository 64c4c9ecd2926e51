"""Time the calls that a Python variant makes into compiled code of its own, on a CPU."""

import ctypes
import gc
import os
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import perf_counter_ns
from types import FrameType
from typing import Any, TypeAlias

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.problem import Read

_TORCH_NAMESPACES = ("aten", "prim", "prims", "mkldnn", "mkl", "onednn", "quantized", "profiler")
_C_FUNCTION = ctypes.CFUNCTYPE(None).__mro__[1]  # the base of every ctypes function
_OWN_RANGE, _WHOLE_RANGE = "kernelstudy: own", "kernelstudy: call"
_Origin: TypeAlias = tuple[int, str]  # a C function's address, and the name of its module
_code_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCFunction_GetFunction", ctypes.pythonapi)
)


class NativeShare:
    """Measures the share of a call's time that is spent in the variant's own compiled code.

    That is code reached through an extension or ctypes. torch operators that an extension calls do
    not count.
    """

    def run(
        self, buffers: Buffers, call: Callable[[], object], read: Read, changed: Sequence[int]
    ) -> float:
        with _Watch().watching() as watch:
            for _ in range(2):  # starting the watch empties the caches, which slows the first call
                buffers.restore(changed)
                watch.ctypes_ns, watch.hook_ns, start_ns = 0, 0, perf_counter_ns()
                call()
                share = watch.ctypes_ns / (perf_counter_ns() - start_ns - watch.hook_ns)
        if own := set(filter(_is_own, watch.called)):
            buffers.restore(changed)
            share += _share_of_extensions(call, own)
        return min(1.0, share)


def _share_of_extensions(call: Callable[[], object], own: Collection[_Origin]) -> float:
    """The share of a call's time in the C functions `own`, less the torch operators they call."""
    from torch.autograd import profiler

    with (
        profiler.profile() as seen,
        _Watch(own, lambda: profiler.record_function(_OWN_RANGE)).watching(),
        profiler.record_function(_WHOLE_RANGE),  # last, since the watch takes many ms to start
    ):
        call()
    events = seen.function_events
    own_us = sum(event.self_cpu_time_total for event in events if event.name == _OWN_RANGE)
    return float(own_us / sum(e.cpu_time_total for e in events if e.name == _WHOLE_RANGE))


class _Watch:
    """Notes each call of a C function, and wraps those in `own` in a profiler range."""

    def __init__(
        self, own: Collection[_Origin] = (), new_range: Callable[[], Any] = nullcontext
    ) -> None:
        self.called, self.ctypes_ns, self._own = set[_Origin](), 0, own
        self.hook_ns = 0  # the time that `_on_event` itself has taken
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
        start_ns = perf_counter_ns()
        if event == "call" and frame.f_code is _Watch._after_ctypes.__code__:
            self.ctypes_ns += start_ns - self._event_ns
        elif event.startswith("c_"):
            self.called.add(origin := _origin_of(function))
            if origin in self._own and event == "c_call":
                self._ranges.append(self._new_range().__enter__())
            elif origin in self._own and self._ranges:
                self._ranges.pop().__exit__(None, None, None)
        self._event_ns = perf_counter_ns()
        self.hook_ns += self._event_ns - start_ns


def _origin_of(function: Any) -> _Origin:
    return _code_address(function), function.__module__ or ""


def _is_own(origin: _Origin) -> bool:
    """Whether a C function belongs to the variant, and not to Python, a package or Inductor.

    This goes by the file that holds its machine code, since an extension may have any name.
    """
    address, module = origin
    if module.startswith("torch._ops."):  # all operators are called through one function of torch
        return module.split(".")[2] not in _TORCH_NAMESPACES
    # Python and torch may be installed anywhere, so find their files by one function of each.
    known = [len, *([sys.modules["torch"].is_grad_enabled] if "torch" in sys.modules else [])]
    file = _file_at(address)
    if file in (_file_at(_code_address(function)) for function in known):
        return False
    # Inductor sets this variable when it first compiles.
    folders = sysconfig.get_path("stdlib"), os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not is_installed and not any(map(file.is_relative_to, filter(None, folders)))


def _file_at(address: int) -> Path:
    """The program or shared library whose code is loaded at `address`."""
    info = (ctypes.c_char_p * 4)()  # a Dl_info: four pointers, of which the first is the path
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return Path(os.fsdecode(info[0] or b""))
