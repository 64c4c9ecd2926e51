"""Runs kernels written for `mx.fast.metal_kernel` on a CPU, to check them. It times nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from kernelstudy.devices.simulator.build import find_compiler
from kernelstudy.devices.simulator.dispatch import KernelFault

__all__ = ["KernelFault", "install", "installed"]


def install(cache: Path) -> None:
    """Replace `mx.fast.metal_kernel` in this process. Compiled kernels are kept under `cache`."""
    import mlx.core as mx

    from kernelstudy.devices.simulator.kernel import metal_kernel

    mx.fast.metal_kernel = partial(metal_kernel, find_compiler(), cache.resolve())


@contextmanager
def installed(cache: Path) -> Iterator[None]:
    """Use the simulator within this context. A kernel that is made in it stays simulated."""
    import mlx.core as mx

    before = mx.fast.metal_kernel
    install(cache)
    try:
        yield
    finally:
        mx.fast.metal_kernel = before
