"""gelu(x) + u."""

import elementwise
import mlx.core as mx
from launch import Kernel

_KERNEL = Kernel("gelu_residual.metal", ("x", "u"))


def gelu_residual(
    x: mx.array,
    u: mx.array,
    *,
    n_per: int | None = None,
    threads: int = elementwise.THREADS,
    tanh: str = "precise",
) -> mx.array:
    run = elementwise.plan(_KERNEL, x.shape, u.shape, x.dtype, n_per, threads, tanh)
    return run(inputs=[x, u])[0]
