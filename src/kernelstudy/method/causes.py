"""Find the measured cause of the gap in time between two variants.

A cause is named only if its own measured time is at least half of that gap. Causes overlap: a copy
is also an extra operator, and a page fault happens inside an operator. So the more specific causes
are tried first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelstudy.model.records import Breakdown, Kernel

# Two timings of the same work differ by chance, so a cause needs at least this ratio between them.
_CLEAR_FACTOR = 1.5
_LEAST_SHARE = 0.2  # idle time, or time outside torch, counts only above this share of a call
_GPU_COPIES = ("Memcpy", "_copy_kernel", "CatArrayBatchedCopy")
_LAUNCH_US = 10  # about what one operator of torch costs the host
_LEAST_SPILL_BYTES = 128


@dataclass(frozen=True)
class Side:
    name: str
    time_us: float  # a call's time in the timed rounds, without a profiler
    breakdown: Breakdown | None = None
    kernels: Sequence[Kernel] = ()


def why(slow: Side, fast: Side) -> str:
    """A sentence that names the cause of the gap, or "" if no measurement explains it."""
    gap_us = slow.time_us - fast.time_us
    if gap_us <= 0:
        return ""
    if slow.kernels and fast.kernels:
        causes = _on_a_gpu(slow, fast, gap_us)
    elif slow.breakdown and fast.breakdown:
        causes = _on_a_cpu(slow.breakdown, fast.breakdown, gap_us)
    else:
        return ""
    return next((f"'{slow.name}' {cause}" for cause in causes), "")


def _on_a_cpu(slow: Breakdown, fast: Breakdown, gap_us: float) -> Iterator[str]:
    own_gap_us = slow.time_us - fast.time_us
    if not gap_us / 2 <= own_gap_us <= 2 * gap_us:  # the profiled calls disagree with the rounds
        return
    needed_us = max(gap_us, own_gap_us) / 2
    if _explains(slow.faults_us, fast.faults_us, needed_us):
        sizes = _size(slow.fresh_bytes), _size(fast.fresh_bytes)
        yield "touches {} of fresh pages in each call, against {}".format(*sizes)
    slow_us, fast_us = _total_us(slow.operators), _total_us(fast.operators)
    # The profiler lengthens short operators, so subtract its overhead from the time of copies.
    added_us = max(0, slow_us - slow.time_us)
    if not slow_us:
        return
    scale = min(1, slow.time_us / slow_us)
    is_seen = fast_us >= fast.time_us / 2  # if not, `fast` mostly runs code that is not profiled
    if is_seen and _explains(slow.copies_us - added_us, fast.copies_us, needed_us):
        yield _spends(slow.copies_us, "on copies", fast.copies_us)
    if (fast.operators or fast.outside_us) and _further_us(
        slow.operators, fast.operators
    ) * scale >= needed_us:
        yield _runs(slow.operators, fast.operators, "torch operator")
    if is_seen and slow_us * scale - fast_us >= needed_us:
        # Say where the times come from, if they add up to more than the call takes.
        source = ", under the profiler" if scale < 1 else ""
        yield from (x + source for x in _longer(slow.operators, fast.operators, needed_us / scale))
    outside_us, other_us = slow.outside_us, max(0, fast.time_us - fast_us)
    if _explains(outside_us, other_us, needed_us) and outside_us > _LEAST_SHARE * slow.time_us:
        yield f"spends {outside_us / slow.time_us:.0%} of the call outside torch's operators"


def _on_a_gpu(slow: Side, fast: Side, gap_us: float) -> Iterator[str]:
    slow_us, fast_us, needed_us = _total_us(slow.kernels), _total_us(fast.kernels), gap_us / 2
    idle_us, other_us = slow.time_us - slow_us, max(0, fast.time_us - fast_us)
    if _explains(idle_us, other_us, needed_us) and idle_us > _LEAST_SHARE * slow.time_us:
        idles = f"leaves the GPU idle for {idle_us / slow.time_us:.0%} of the call"
        yield from (f"{cause}, and {idles}" for cause in _on_the_host(slow, fast, needed_us))
        yield idles
    if not needed_us <= slow_us - fast_us <= 2 * gap_us:
        return
    if _explains(copies_us(slow.kernels), copies_us(fast.kernels), needed_us):
        yield _spends(copies_us(slow.kernels), "on copies", copies_us(fast.kernels))
    if _further_us(slow.kernels, fast.kernels) >= needed_us:
        yield _runs(slow.kernels, fast.kernels, "kernel")
    longest, other = (max(side.kernels, key=lambda k: k.time_us) for side in (slow, fast))
    if _explains(longest.time_us, other.time_us, needed_us):
        yield from _within(longest, other)
    # Compare only kernels that both sides run. Any other kernel has no time to be compared with.
    shared = [k for k in slow.kernels if any(k.name == other.name for other in fast.kernels)]
    if _launches(slow.kernels) > 1:
        yield from _longer(shared, fast.kernels, needed_us)


def _on_the_host(slow: Side, fast: Side, needed_us: float) -> Iterator[str]:
    """Yield the host's possible reasons for an idle GPU: allocations, syncs or many launches."""
    if (own := slow.breakdown) and (other := fast.breakdown):
        if _explains(own.allocating_us, other.allocating_us, needed_us):
            yield _spends(own.allocating_us, "allocating memory from CUDA", other.allocating_us)
        if own.waits > other.waits and _explains(own.waits_us, other.waits_us, needed_us):
            times = "once" if own.waits == 1 else f"{own.waits} times"
            yield f"waits for the GPU {times}, against {other.waits or 'never'}"
    further = _launches(slow.kernels) - _launches(fast.kernels)
    if further >= _launches(fast.kernels) and further * _LAUNCH_US >= needed_us:
        yield _runs(slow.kernels, fast.kernels, "kernel")


def _within(slow: Kernel, fast: Kernel) -> Iterator[str]:
    """Yield reasons why one kernel is slower than another: too few blocks, or spills.

    Low occupancy is never given as a reason, since many fast kernels have it.
    """
    if not (own := slow.resources) or not (other := fast.resources):
        return
    # Blame idle multiprocessors only if the ratio of those in use is at least sqrt(time ratio).
    factor = max(_CLEAR_FACTOR, math.sqrt(slow.time_us / max(fast.time_us, 1)))
    if other.sm_share >= factor * own.sm_share and other.blocks > own.blocks:
        blocks = "1 block" if own.blocks == 1 else f"{own.blocks:,} blocks"
        yield (
            f"launches {_name(slow)} with {blocks} against {other.blocks:,}, "
            f"and uses {own.sm_share:.0%} of the GPU's multiprocessors"
        )
    # A few spilled values cost little, so require spills of at least half the registers' bytes.
    least_bytes = max(_LEAST_SPILL_BYTES, 2 * own.registers, 2 * (other.local_bytes or 0))
    if own.local_bytes and own.local_bytes >= least_bytes:
        against = "" if other.local_bytes is None else f", against {other.local_bytes or 'none'}"
        yield f"spills {own.local_bytes:,} bytes a thread to local memory in {_name(slow)}{against}"


def copies_us(kernels: Sequence[Kernel]) -> float:
    return _total_us([k for k in kernels if any(word in k.name for word in _GPU_COPIES)])


def _name(kernel: Kernel) -> str:
    return kernel.function[:60]


def _explains(slow_us: float, fast_us: float, needed_us: float) -> bool:
    return slow_us - fast_us >= needed_us and slow_us >= _CLEAR_FACTOR * fast_us


def _further_us(slow: Sequence[Kernel], fast: Sequence[Kernel]) -> float:
    """The time of `slow`'s extra launches: all but its n longest, where `fast` makes n launches."""
    matched, left_us = max(1, _launches(fast)), 0.0
    for kernel in sorted(slow, key=lambda kernel: -kernel.time_us / max(1, kernel.launches)):
        further = max(0, kernel.launches - matched)
        left_us += kernel.time_us * further / max(1, kernel.launches)
        matched = max(0, matched - kernel.launches)
    return left_us


def _longer(slow: Sequence[Kernel], fast: Sequence[Kernel], needed_us: float) -> Iterator[str]:
    others = {kernel.name: kernel for kernel in fast}
    for kernel in slow:
        other = others.get(kernel.name, Kernel(kernel.name, 0, 0))
        if not _explains(kernel.time_us, other.time_us, needed_us):
            continue
        if kernel.launches > other.launches > 0:
            yield f"calls {_name(kernel)} {kernel.launches} times, against {other.launches}"
        yield _spends(kernel.time_us, f"in {_name(kernel)}", other.time_us)


def _total_us(kernels: Sequence[Kernel]) -> float:
    return sum(kernel.time_us for kernel in kernels)


def _launches(kernels: Sequence[Kernel]) -> int:
    return sum(kernel.launches for kernel in kernels)


def _runs(slow: Sequence[Kernel], fast: Sequence[Kernel], noun: str) -> str:
    return f"runs {_launches(slow)} {noun}s against {_launches(fast) or 'none'}"


def _spends(slow_us: float, where: str, fast_us: float) -> str:
    other = f"{fast_us:,.0f} us" if fast_us else "none"
    return f"spends {slow_us:,.0f} us {where}, against {other}"


def _size(size_bytes: int) -> str:
    if size_bytes < 1 << 20:
        return f"{size_bytes >> 10} KiB" if size_bytes else "none"
    return f"{size_bytes / 2**20:.0f} MiB"
