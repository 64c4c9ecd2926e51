"""Launches the elementwise kernels: each thread takes `n_per` neighbouring elements."""

from functools import lru_cache

import launch
import mlx.core as mx
from launch import Kernel, Launch, Shape

THREADS = 256


@lru_cache(maxsize=1024, typed=True)
def plan(
    kernel: Kernel,
    shape: Shape,
    other: Shape,
    dtype: mx.Dtype,
    n_per: int | None,
    threads: int,
    tanh: str = "precise",
) -> Launch:
    """Check the params, and bind the launch for two inputs of one shape, taken as flat arrays."""
    rows, width = launch.matrix(shape)
    launch.expect_shapes(kernel, [other], shape)
    if tanh not in ("precise", "fast"):
        raise ValueError(f"tanh must be precise or fast, not {tanh!r}")
    n_per = elements_per_thread(n_per, dtype)
    grid = (launch.ceil_div(rows * width, n_per), 1)
    threadgroup = (launch.power_of_two("threads", threads, 32, 1024), 1)
    return launch.bind(kernel, shape, dtype, grid, threadgroup, N_PER=n_per, FAST=tanh == "fast")


def elements_per_thread(n_per: int | None, dtype: mx.Dtype) -> int:
    """`n_per`, checked. It defaults to the elements in 16 bytes, the widest load."""
    return 16 // dtype.size if n_per is None else launch.power_of_two("n_per", n_per, 1, 16)
