"""The GPU kernels that one call launches, as torch's profiler sees them."""

from collections.abc import Callable, Iterable

from kernelstudy.base.scrub import scrub
from kernelstudy.model.records import Kernel

_NAME_CHARACTERS = 200


def kernels_of(call: Callable[[], object]) -> list[Kernel]:
    """Every kernel, copy and fill that `call` launches. Empty where profiling is not allowed."""
    import torch

    with torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as seen:
        call()
        torch.cuda.synchronize()
    on_the_gpu = (e for e in seen.function_events if e.device_type.name == "CUDA")
    return tallied((event.name, event.time_range.elapsed_us()) for event in on_the_gpu)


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
