"""Read a GPU's clocks, temperature and throttling, as far as NVML reports them."""

from contextlib import suppress
from functools import cache
from typing import Any

from kernelstudy.devices.cuda_identity import identify
from kernelstudy.model.records import GpuState

# The bits of NVML's clocks event reasons.
_IDLE = 0x1
_THROTTLES = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
    0x100: "display clock",
    0x200: "board limit",
    0x400: "reliability",
}


@cache
def _gpu() -> Any:
    """NVML's handle of the GPU that CUDA uses. A MIG slice has no clocks, so use its parent GPU."""
    import pynvml

    uuid = identify()[1]
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        with suppress(pynvml.NVMLError):
            return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        with suppress(pynvml.NVMLError):
            piece = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
            return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(piece)
        if pynvml.nvmlDeviceGetCount() == 1:
            return pynvml.nvmlDeviceGetHandleByIndex(0)
    return None


def _ask(queries: tuple[str, ...], *arguments: int) -> int | None:
    """Call the first `nvmlDeviceGet<query>` that works. None if this driver has none of them."""
    import pynvml

    for query in queries if _gpu() is not None else ():
        with suppress(pynvml.NVMLError, AttributeError):
            return int(getattr(pynvml, f"nvmlDeviceGet{query}")(_gpu(), *arguments))
    return None


def state() -> GpuState:
    import pynvml

    reasons = _ask(("CurrentClocksEventReasons", "CurrentClocksThrottleReasons"))
    active = (reasons or 0) & ~_IDLE
    bits = (1 << place for place in range(active.bit_length()) if active >> place & 1)
    return GpuState(
        sm_mhz=_ask(("ClockInfo",), pynvml.NVML_CLOCK_SM) or 0,
        memory_mhz=_ask(("ClockInfo",), pynvml.NVML_CLOCK_MEM) or 0,
        celsius=_ask(("TemperatureV", "Temperature"), pynvml.NVML_TEMPERATURE_GPU) or 0,
        throttled_by=tuple(_THROTTLES.get(bit, f"reason {bit:#x}") for bit in bits),
        tells_throttling=reasons is not None,
    )
