"""Each row divided by its root mean square, times w."""

import mlx.core as mx
import rows
from launch import Kernel

_KERNEL = Kernel("rmsnorm.metal", ("x", "w"))


def rmsnorm(
    x: mx.array,
    w: mx.array,
    *,
    eps: float = 1e-5,
    form: str | None = None,
    threads: int | None = None,
) -> mx.array:
    run = rows.plan(_KERNEL, ("two_pass",), x.dtype, form, threads, x.shape, w.shape, eps=eps)
    return run(inputs=[x, w])[0]
