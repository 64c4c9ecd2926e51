"""With a row's halves a and b: (a·cos − b·sin, a·sin + b·cos)."""

from functools import lru_cache

import elementwise
import launch
import mlx.core as mx
from launch import Kernel, Launch, Shape

_KERNEL = Kernel("rope.metal", ("x", "cosines", "sines"))


def rope(
    x: mx.array,
    cos: mx.array,
    sin: mx.array,
    *,
    n_per: int | None = None,
    threads: int = elementwise.THREADS,
) -> mx.array:
    return _plan(x.shape, cos.shape, sin.shape, x.dtype, n_per, threads)(inputs=[x, cos, sin])[0]


@lru_cache(maxsize=1024, typed=True)
def _plan(
    shape: Shape, cos: Shape, sin: Shape, dtype: mx.Dtype, n_per: int | None, threads: int
) -> Launch:
    rows, width = launch.matrix(shape)
    if width % 2:
        raise ValueError(f"rope needs an even width, not {width}")
    launch.expect_shapes(_KERNEL, [cos, sin], (rows, width // 2))
    launch.power_of_two("threads", threads, 32, 1024)
    n_per = elementwise.elements_per_thread(n_per, dtype)
    # The grid's second axis is the row, so no thread needs a division to find its row. Short rows
    # share a threadgroup.
    per_row = launch.ceil_div(width // 2, n_per)
    across = min(threads, launch.round_up_to_power_of_two(per_row))
    threadgroup = (across, threads // across)
    return launch.bind(_KERNEL, shape, dtype, (per_row, rows), threadgroup, N_PER=n_per)
