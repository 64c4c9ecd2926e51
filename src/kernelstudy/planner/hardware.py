"""What the model needs to know of a processor, beyond its fitted costs."""

from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.system import tool_output
from kernelstudy.model.records import Machine

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_SYSCTLS = ("hw.perflevel0.l1dcachesize", "hw.perflevel0.l2cachesize", "hw.l3cachesize")
_USUAL_BYTES = (32 << 10, 1 << 20, 16 << 20)


@dataclass(frozen=True)
class Hardware:
    lanes: int  # of float32, in a register
    registers: int
    cache_bytes: tuple[int, int, int]  # the first two levels are a core's own


def hardware_of(machine: Machine) -> Hardware:
    """The registers are those that kernels/cpu/settings.h finds. The caches are this host's."""
    features = set(machine.features)
    if {"avx512f", "avx512bw"} <= features:
        lanes, registers = 16, 32
    elif {"avx2", "fma", "f16c"} <= features:
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 32 if machine.architecture in ("aarch64", "arm64") else 16
    first, second, third = (_cache_bytes(level) or _USUAL_BYTES[level - 1] for level in (1, 2, 3))
    return Hardware(lanes, registers, (first, second, max(second, third)))


def _cache_bytes(level: int) -> int:
    if not _CACHES.exists():
        size = tool_output("sysctl", "-n", _SYSCTLS[level - 1])
        return int(size) if size.isdigit() else 0
    for cache in _CACHES.glob("index*"):
        try:
            at, kind, size = ((cache / f).read_text().strip() for f in ("level", "type", "size"))
            if int(at) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10
        except (OSError, ValueError):  # a virtual machine may leave some out
            continue
    return 0
