"""`kernelstudy doctor`: report what this machine can run, and what would disturb its timing."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from kernelstudy.base import cgroups
from kernelstudy.base.locks import machine_lock
from kernelstudy.base.system import tool_output
from kernelstudy.devices.machine import describe_machine, free_memory_bytes
from kernelstudy.devices.registry import DEVICES
from kernelstudy.variants.toolchains.cxx import compiler_command
from kernelstudy.variants.versions import compiler_version

_PEERS = {
    "torch": ("torch", "kernelstudy[torch]"),
    "triton": ("triton", "kernelstudy[triton]"),
    "mlx": ("mlx", "kernelstudy[mlx]"),
    "liger": ("liger_kernel", "liger-kernel"),
    "quack": ("quack-kernels", "kernelstudy[quack]"),
    "onnxruntime": ("onnxruntime", "kernelstudy[onnxruntime]"),
    "slurm": ("snakemake_executor_plugin_slurm", "kernelstudy[slurm]"),
}
_WATCH_S, _BUSY_CORES, _STEAL_PERCENT, _LOW_MEMORY_BYTES = 0.5, 0.25, 2, 2 << 30


def devices() -> dict[str, str]:
    host = describe_machine("cpu")
    found = {
        "cpu": f"{host.cpu}; usable cores: {host.cores}; {host.memory_gib} GiB; "
        + (" ".join(host.features) or host.architecture)
    }
    for name in (name for name in DEVICES if name != "cpu"):
        device = DEVICES[name]
        if missing := device.missing():
            instead = f" `check` uses {device.stand_in.name}." if device.stand_in else ""
            found[name] = f"absent: {missing}{instead}"
        else:
            found[name] = ", ".join(device.describe())
    return found


def compilers() -> dict[str, str]:
    default, found = compiler_command(), {}
    for command in dict.fromkeys([default, "g++", "clang++"]):
        if shutil.which(command):
            version = compiler_version(command)
            found[command] = f"{version} (the default)" if command == default else version
        elif command == default:
            found[command] = "absent: install g++ or clang++, or set CXX."
    return found


def peers() -> dict[str, str]:
    found = {}
    for name, (distribution, remedy) in _PEERS.items():
        try:
            found[name] = metadata.version(distribution)
        except metadata.PackageNotFoundError:
            found[name] = f"absent: install {remedy}."
    return found


def disturbances() -> list[str]:
    return [*_load(), *settings(Path("/sys")), *_container(), *_memory_and_power(), *_other_users()]


def _load() -> Iterator[str]:
    percent = psutil.cpu_times_percent(_WATCH_S)
    busy = (percent.user + percent.system + percent.nice) / 100 * (os.cpu_count() or 1)
    if busy > _BUSY_CORES:
        yield f"Other processes keep {busy:.1f} cores busy. Stop them, or expect wider intervals."
    if (steal := getattr(percent, "steal", 0)) > _STEAL_PERCENT:
        yield f"A hypervisor takes {steal:.0f}% of the time. Use more rounds, or a dedicated host."


def settings(sys: Path) -> Iterator[str]:
    """Warnings about the CPU's governor, turbo and SMT, from Linux's files under /sys."""

    def read(name: str) -> str:
        try:
            return (sys / name).read_text().strip()
        except OSError:
            return ""

    cpu = "devices/system/cpu"
    if (governor := read(f"{cpu}/cpu0/cpufreq/scaling_governor")) not in ("", "performance"):
        yield f"The frequency governor is '{governor}'. Set 'performance' for a steady clock."
    if read(f"{cpu}/intel_pstate/no_turbo") == "0" or read(f"{cpu}/cpufreq/boost") == "1":
        yield "Turbo is on, so the clock varies with heat and load. Turn it off for steadier times."
    if read(f"{cpu}/smt/active") == "1":
        yield "SMT is on, so other work can share a kernel's core. Keep the machine idle."


def _container() -> Iterator[str]:
    if quota := cgroups.cpu_quota_cores():
        yield f"This container has a CPU quota of {quota:g} cores. Keep `threads` within it."


def _memory_and_power() -> Iterator[str]:
    if (free := free_memory_bytes()) < _LOW_MEMORY_BYTES:
        yield f"Only {free / 2**30:.1f} GiB of memory is free. Large cases may swap, or fail."
    with suppress(AttributeError, OSError):  # not every system reports a battery
        if (battery := psutil.sensors_battery()) and battery.power_plugged is False:
            yield "This machine is on its battery, which lowers clocks. Plug it in."


def _other_users() -> Iterator[str]:
    with suppress(FileNotFoundError), machine_lock().open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield "Another study is running here. A new one would take turns with it."
    if tool_output("nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"):
        yield "Other processes use a GPU here. `nvidia-smi` lists them."
