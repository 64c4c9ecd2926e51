"""The devices, by name. Importing them imports no GPU library."""

import sys
from pathlib import Path

from kernelstudy.devices import cpu, cuda, metal
from kernelstudy.devices.definition import Device
from kernelstudy.devices.host_memory import release_free_pages

DEVICES: dict[str, Device] = {"cpu": cpu.DEVICE, "cuda": cuda.DEVICE, "metal": metal.DEVICE}


def start_device(name: str, stand_in_cache: Path | None) -> None:
    """Call this in every process that runs variants. With a cache folder, start the stand-in."""
    device = DEVICES[name]
    device.start()
    if stand_in_cache and device.stand_in:
        device.stand_in.start(stand_in_cache)
    else:
        device.connect()


def release_free_memory() -> None:
    """Give other processes what malloc and torch's CUDA allocator keep for reuse."""
    release_free_pages()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # which does nothing where CUDA has not started
