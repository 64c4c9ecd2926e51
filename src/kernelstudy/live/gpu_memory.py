"""Peak memory on a GPU, with torch's counters left as the caller has them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate

from kernelstudy.base import torch_private


def peak_bytes(call: Callable[[], object]) -> int | None:
    """The most that it holds at once. None if the caller's own profiler is running."""
    torch = sys.modules["torch"]
    if torch_private.is_profiling():
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    return max(accumulate(torch_private.allocations_bytes(profile, "CUDA"), initial=0))


@contextmanager
def peak_kept() -> Iterator[None]:
    """`max_memory_allocated` should not count the checks. It can be reset, but not set.

    So if they have raised it, it is reset, and then reached again by one empty tensor.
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
