"""Each row normalized to mean 0 and variance 1, times w, plus b."""

import mlx.core as mx
import rows
from launch import Kernel

_KERNEL = Kernel("layernorm.metal", ("x", "w", "b"))


def layernorm(
    x: mx.array,
    w: mx.array,
    b: mx.array,
    *,
    eps: float = 1e-5,
    form: str | None = None,
    threads: int | None = None,
) -> mx.array:
    run = rows.plan(
        _KERNEL, ("three_pass",), x.dtype, form, threads, x.shape, w.shape, b.shape, eps=eps
    )
    return run(inputs=[x, w, b])[0]
