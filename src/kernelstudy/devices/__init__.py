"""The devices, by name. Importing them imports no GPU library."""

from kernelstudy.devices import cpu, cuda, metal
from kernelstudy.devices.definition import Device

DEVICES: dict[str, Device] = {"cpu": cpu.DEVICE, "cuda": cuda.DEVICE, "metal": metal.DEVICE}
