"""What the model needs to know of a processor, beyond its fitted costs."""

from dataclasses import dataclass

from kernelstudy.devices.host_memory import cache_bytes
from kernelstudy.model.records import Machine


@dataclass(frozen=True)
class Hardware:
    lanes: int  # float32 values in a vector register
    registers: int
    cache_bytes: tuple[int, int, int]  # L1 and L2 of one core, and the last-level cache


def hardware_of(machine: Machine) -> Hardware:
    """The machine's vector registers, as kernels/cpu/settings.h picks them, and its caches.

    The caches are read from this host, since `Machine` does not record them.
    """
    features = set(machine.features)
    if {"avx512f", "avx512bw"} <= features:
        lanes, registers = 16, 32
    elif {"avx2", "fma", "f16c"} <= features:
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 32 if machine.architecture in ("aarch64", "arm64") else 16
    return Hardware(lanes, registers, cache_bytes())
