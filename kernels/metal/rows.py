"""Launches the row kernels: one threadgroup to a row."""

import struct
from functools import lru_cache

import launch
import mlx.core as mx
from launch import Kernel, Launch, Shape

PASSES = {"registers": 1, "two_pass": 2, "three_pass": 3}  # how often each form reads a row
MAX_HELD_WIDTH = 4096
_DEFAULT_MAX_THREADS = 512  # an M1 or M2 cannot run 1024 threads that need many registers
_STEP = 4  # the elements that a thread loads at once, as in rows.h


@lru_cache(maxsize=1024, typed=True)
def plan(
    kernel: Kernel,
    looped_forms: tuple[str, ...],
    dtype: mx.Dtype,
    form: str | None,
    threads: int | None,
    shape: Shape,
    *weights: Shape,
    eps: float | None = None,
) -> Launch:
    """Check the params, choose their defaults, and bind the launch.

    `looped_forms` are the kernel's forms other than registers. The first is the default for rows
    that are too wide for registers.
    """
    rows, width = launch.matrix(shape)
    launch.expect_shapes(kernel, weights, (width,))
    if threads is None:
        # Give each thread two loads, not one: that halves the SIMD groups to reduce across, and
        # takes few more registers.
        wanted = launch.round_up_to_power_of_two(launch.ceil_div(width, 2 * _STEP))
        threads = min(max(wanted, 32), _DEFAULT_MAX_THREADS)
    launch.power_of_two("threads", threads, 32, 1024)
    if form is None:
        form = "registers" if width <= MAX_HELD_WIDTH else looped_forms[0]
    if form not in PASSES:
        raise ValueError(f"form must be one of {', '.join(PASSES)}, not {form!r}")
    if form == "registers" and width > MAX_HELD_WIDTH:
        raise NotImplementedError(f"registers hold a row of at most {MAX_HELD_WIDTH}, not {width}")
    if form != "registers" and form not in looped_forms:
        raise NotImplementedError(f"{kernel.file} has no {form} form")
    held = launch.ceil_div(width, _STEP * threads) if form == "registers" else 0
    grid, threadgroup = (threads, rows), (threads, 1)
    template = {"PASSES": PASSES[form], "HELD": held}
    if eps is not None:  # a template argument cannot be a float, so pass its bits
        if not eps >= 0:
            raise ValueError(f"eps must be a number that is not negative, not {eps!r}")
        template["EPS_BITS"] = struct.unpack("i", struct.pack("f", abs(eps)))[0]
    return launch.bind(kernel, shape, dtype, grid, threadgroup, **template)
