"""An Apple GPU, used through MLX. The guarded buffers are in host memory, and MLX gets copies."""

import importlib.util
import platform
import time
from pathlib import Path

from kernelstudy.devices.cpu import HostBuffers
from kernelstudy.devices.definition import Device, StandIn

_WARM_UP_S = 0.5


def missing() -> str:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return "Metal needs a Mac with Apple silicon."
    if not importlib.util.find_spec("mlx"):
        return "Metal is reached through MLX: install kernelstudy[mlx]."
    import mlx.core as mx

    return "" if mx.metal.is_available() else "MLX finds no Metal device."


def describe() -> tuple[str, str]:
    if missing():
        return "", ""
    import mlx.core as mx

    return str(mx.device_info(mx.gpu)["device_name"]), f"macOS {platform.mac_ver()[0]}"


def warm_up() -> None:
    import mlx.core as mx

    load, end = mx.ones(1 << 24), time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < end:
        mx.eval(mx.tanh(load))


def start_simulator(cache: Path) -> None:
    from kernelstudy.devices import simulator

    simulator.install(cache)


DEVICE = Device(
    buffers=HostBuffers,
    missing=missing,
    describe=describe,
    warm_up=warm_up,
    stand_in=StandIn("the Metal simulator", start_simulator),
)
