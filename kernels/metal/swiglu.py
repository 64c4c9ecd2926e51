"""x * sigmoid(x) * u."""

import elementwise
import mlx.core as mx
from launch import Kernel

_KERNEL = Kernel("swiglu.metal", ("x", "u"))


def swiglu(
    x: mx.array, u: mx.array, *, n_per: int | None = None, threads: int = elementwise.THREADS
) -> mx.array:
    run = elementwise.plan(_KERNEL, x.shape, u.shape, x.dtype, n_per, threads)
    return run(inputs=[x, u])[0]
