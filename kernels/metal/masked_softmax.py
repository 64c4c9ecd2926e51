"""Row r is the softmax of columns 0 to r mod N, and 0 after them."""

import mlx.core as mx
import rows
from launch import Kernel

_KERNEL = Kernel("masked_softmax.metal", ("x",))


def masked_softmax(x: mx.array, *, form: str | None = None, threads: int | None = None) -> mx.array:
    run = rows.plan(_KERNEL, ("two_pass", "three_pass"), x.dtype, form, threads, x.shape)
    return run(inputs=[x])[0]
