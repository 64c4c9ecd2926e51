"""The softmax of each row."""

import mlx.core as mx
import rows
from launch import Kernel

_KERNEL = Kernel("softmax.metal", ("x",))


def softmax(x: mx.array, *, form: str | None = None, threads: int | None = None) -> mx.array:
    run = rows.plan(_KERNEL, ("two_pass", "three_pass"), x.dtype, form, threads, x.shape)
    return run(inputs=[x])[0]
