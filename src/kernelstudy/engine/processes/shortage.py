"""When memory runs out, decide whether the variant took too much or others had already taken it."""

from kernelstudy.base.errors import ShortageError
from kernelstudy.devices.definition import Memory
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.messages import Request
from kernelstudy.model.records import Fault

# GPU memory counts as taken by other processes only above 3 GiB or 7% of the GPU, whichever is
# larger. The CUDA contexts of a worker and its idle processes fit in that much.
_CONTEXTS_BYTES, _CONTEXTS_SHARE = 3 << 30, 0.07


def memory_of(request: Request) -> Memory | None:
    """The memory of the request's GPU, or None if it runs on the CPU."""
    return None if request.stand_in else DEVICES[request.study.device].memory()


def require_blameworthy(fault: Fault, before: Memory | None, after: Memory | None) -> None:
    """Raise ShortageError, unless the variant is itself to blame for running out of memory.

    `before` and `after` are the GPU's memory before and after the variant's process was ended.
    """
    is_hoarding = False
    if before and after:
        if fault.asked_bytes > after.total_bytes and not fault.in_worker:
            return
        contexts_bytes = max(_CONTEXTS_BYTES, _CONTEXTS_SHARE * after.total_bytes)
        if after.others_bytes > contexts_bytes:
            raise ShortageError(
                "the GPU ran out of memory while other processes held "
                f"{after.others_bytes / 2**30:.1f} of its {after.total_bytes / 2**30:.1f} GiB. "
                "Try again when more is free, or judge fewer candidates at once."
            )
        is_hoarding = before.others_bytes - after.others_bytes > contexts_bytes
    if fault.in_worker and not is_hoarding:
        raise ShortageError(
            f"the judge itself {fault.message}. Free some memory, or use smaller sizes."
        )
