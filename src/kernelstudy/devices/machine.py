"""Describe the machine's hardware, without anything that identifies the machine."""

import platform
from pathlib import Path

import psutil

from kernelstudy.base.system import tool_output, usable_cores, usable_memory_bytes
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.records import Machine

_FEATURES = {
    "avx2",
    "fma",
    "f16c",
    "avx512f",
    "avx512bw",
    "avx512_bf16",
    "avx512_fp16",
    "asimd",
    "sve",
}


def free_memory_bytes() -> int:
    """The host's memory that is free now, within a container's share."""
    return min(psutil.virtual_memory().available, usable_memory_bytes())


def describe_machine(device: str) -> Machine:
    info: dict[str, str] = {}
    if Path("/proc/cpuinfo").exists():
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            info.setdefault(key.strip(), value.strip())
    cpu = info.get("model name") or tool_output("sysctl", "-n", "machdep.cpu.brand_string")
    if "cpu family" in info:  # a hypervisor may give only the brand
        cpu += f" (family {info['cpu family']}, model {info.get('model')})"
    gpu, driver = DEVICES[device].describe()
    return Machine(
        cpu=cpu or info.get("CPU part", platform.machine()),
        architecture=platform.machine(),
        system=platform.system(),
        cores=usable_cores(),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        features=tuple(sorted(_FEATURES & {*info.get("flags", info.get("Features", "")).split()})),
        gpu=gpu,
        driver=driver,
    )
