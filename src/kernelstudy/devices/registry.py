"""The devices, by name. Importing them imports no GPU library."""

from pathlib import Path

from kernelstudy.devices import cpu, cuda, metal
from kernelstudy.devices.definition import Device
from kernelstudy.devices.host_memory import release_free_pages

DEVICES: dict[str, Device] = {"cpu": cpu.DEVICE, "cuda": cuda.DEVICE, "metal": metal.DEVICE}


def start_device(name: str, stand_in_cache: Path | None) -> None:
    """Prepare the device. Call this in every process that runs variants.

    If `stand_in_cache` is given, start the device's simulator instead, with that as its cache
    folder.
    """
    device = DEVICES[name]
    device.start()
    if stand_in_cache and device.stand_in:
        device.stand_in.start(stand_in_cache)
    else:
        device.connect()


def release_free_memory() -> None:
    """Release the memory that malloc and torch's CUDA allocator cache, for other processes."""
    release_free_pages()
    cuda.release_cached_memory()
