"""Measure a call's peak GPU memory, without changing the caller's peak counters in torch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate

from kernelstudy.base.frameworks import torch_private


def peak_bytes(call: Callable[[], object]) -> int | None:
    """The most GPU memory that `call` holds at once. None if the caller's profiler is running."""
    torch = sys.modules["torch"]
    if torch_private.is_profiling():
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    return max(accumulate(torch_private.allocations_bytes(profile, "CUDA"), initial=0))


@contextmanager
def peak_kept() -> Iterator[None]:
    """Keep the checks' memory out of the caller's `max_memory_allocated`.

    That counter can be reset, but not set. So if the checks have raised it, we reset it, and
    allocate one temporary tensor that brings it back to its old value.
    """
    torch = sys.modules["torch"]
    before_bytes = torch.cuda.max_memory_allocated()
    try:
        yield
    finally:
        if torch.cuda.max_memory_allocated() > before_bytes:
            torch.cuda.reset_peak_memory_stats()
            missing_bytes = max(0, before_bytes - torch.cuda.memory_allocated())
            with suppress(torch.OutOfMemoryError):
                torch.empty(missing_bytes, dtype=torch.uint8, device="cuda")
