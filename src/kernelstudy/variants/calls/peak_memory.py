"""Measure the most memory that one call holds at once, beyond what was held before it.

Garbage is collected first. If it were freed during the call, it would hide some of the call's own
memory.
"""

import gc
import re
import sys
import tracemalloc
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from kernelstudy.base.frameworks import torch_private
from kernelstudy.devices.host_memory import release_free_pages

_RESIDENT_NOISE_BYTES, _PYTHON_OBJECTS_BYTES = 1 << 20, 1 << 16


def peak_bytes(arrays: str, device: str, call: Callable[[], None]) -> int | None:
    """The peak as the array library counts it. None for JAX, which has no such count."""
    gc.collect()
    if arrays == "mlx":
        return _of_mlx(call)
    if arrays == "jax":
        return None
    if device == "cuda":
        return _of_torch_on_cuda(call)
    numpy_bytes = _of_numpy(call)
    if arrays == "numpy":
        return numpy_bytes
    return _of_torch(call) + (numpy_bytes if numpy_bytes > _PYTHON_OBJECTS_BYTES else 0)


def resident_growth_bytes(call: Callable[[], None]) -> int | None:
    """The growth of resident memory, for compiled code that no library counts. Needs Linux."""

    def kib(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    release_free_pages()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # 5 resets the peak, VmHWM
        before = kib("VmRSS")
        call()
        grown = (kib("VmHWM") - before) << 10
    except (OSError, IndexError):
        return None
    return grown if grown > _RESIDENT_NOISE_BYTES else 0


def _of_numpy(call: Callable[[], None]) -> int:
    """The peak by tracemalloc, which also counts the few small objects that Python makes."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    try:
        before = tracemalloc.get_traced_memory()[0]
        call()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _of_torch(call: Callable[[], None]) -> int:
    with sys.modules["torch"].autograd.profiler.profile(profile_memory=True) as profile:
        call()
    return max(accumulate(torch_private.allocations_bytes(profile), initial=0))


def _of_torch_on_cuda(call: Callable[[], None]) -> int:
    cuda = sys.modules["torch"].cuda
    cuda.synchronize()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    call()
    return int(cuda.max_memory_allocated() - before)


def _of_mlx(call: Callable[[], None]) -> int:
    mx = sys.modules["mlx.core"]
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    call()
    return max(0, int(mx.get_peak_memory() - before))
