"""What the schedules need to know about a GPU."""

from functools import cache
from typing import NamedTuple

import torch
import triton

WIDEST_CLUSTER = 16
# launches.py relies on details of these releases' launcher, to start clusters and to save time.
KNOWN_LAUNCHERS = ("3.6.", "3.7.")


class Gpu(NamedTuple):
    multiprocessors: int
    cache_bytes: int
    cluster: int  # the most programs that can write to each other's shared memory
    hopper: bool  # or later: it has a copy engine (TMA), and can overlap dependent launches


# The GPU assumed under Triton's interpreter. It is small, so that small tests reach the rules for
# large shapes.
INTERPRETER = Gpu(4, 1024 * 1024, cluster=1, hopper=False)


@cache
def describe(device: int) -> Gpu:
    """Describe a GPU. `device` is a tensor's `get_device()`, which is negative on the CPU."""
    if device < 0 or triton.knobs.runtime.interpret:
        return INTERPRETER
    found = torch.cuda.get_device_properties(device)
    # CUDA guarantees only clusters of 8: a MIG slice of a GPU may have no room for more.
    whole = found.major in (9, 10) and found.multi_processor_count > 100
    clusters = found.major >= 9 and triton.__version__.startswith(KNOWN_LAUNCHERS)
    return Gpu(
        multiprocessors=found.multi_processor_count,
        cache_bytes=found.L2_cache_size,
        cluster=(WIDEST_CLUSTER if whole else 8) if clusters else 1,
        hopper=found.major >= 9,
    )
