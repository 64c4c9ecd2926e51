"""The devices, by name. Importing them imports no GPU library."""

from pathlib import Path

from kernelstudy.devices import cpu, cuda, metal
from kernelstudy.devices.definition import Device

DEVICES: dict[str, Device] = {"cpu": cpu.DEVICE, "cuda": cuda.DEVICE, "metal": metal.DEVICE}


def start_device(name: str, stand_in_cache: Path | None) -> None:
    """In every process that runs variants. With a cache folder, the stand-in takes its place."""
    device = DEVICES[name]
    device.start()
    if stand_in_cache and device.stand_in:
        device.stand_in.start(stand_in_cache)
    else:
        device.connect()
