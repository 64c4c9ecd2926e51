"""What the model needs to know of a processor, beyond its fitted costs."""

from dataclasses import dataclass

from kernelstudy.devices.host_memory import cache_bytes
from kernelstudy.model.records import Machine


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
    return Hardware(lanes, registers, cache_bytes())
