"""Identify CUDA's device 0. nvidia-smi numbers GPUs in another order, and lists no MIG slices.

Run as a script, it prints that GPU's UUID and name, for a process that must not start CUDA itself.
"""

import ctypes
from uuid import UUID


def identify() -> tuple[str, str]:
    """Device 0's name and UUID, which under MIG are the slice's. Both are "" without a GPU."""
    device = ctypes.c_int()
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        failed = (
            driver.cuInit(0)
            or driver.cuDeviceGet(ctypes.byref(device), 0)
            or driver.cuDeviceGetName(name, len(name), device)
            or driver.cuDeviceGetUuid_v2(uuid, device)
        )
    except (OSError, AttributeError):
        failed = True
    return ("", "") if failed else (name.value.decode(), str(UUID(bytes=uuid.raw)))


if __name__ == "__main__":
    print(*reversed(identify()))
