"""gelu(x + y) for MLX's CUDA back end, through the launcher of the Metal kernels."""

import elementwise
import mlx.core as mx
from launch import Kernel

_KERNEL = Kernel("add_gelu.cu", ("x", "y"))


def add_gelu(
    x: mx.array,
    y: mx.array,
    *,
    n_per: int | None = None,
    threads: int = elementwise.THREADS,
    tanh: str = "precise",
) -> mx.array:
    run = elementwise.plan(_KERNEL, x.shape, y.shape, x.dtype, n_per, threads, tanh)
    return run(inputs=[x, y])[0]
