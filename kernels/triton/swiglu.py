"""x · sigmoid(x) · u."""

from functools import partial

import triton
import triton.language as tl
from arguments import check_leading, check_like, output, with_dense_rows
from elementwise import apply, launch_pair, over_block, prepare_blocks, row_and_block, times_sigmoid
from exponentials import exp
from gradients import is_tracked, track
from launches import Prepared
from torch import Tensor


@triton.jit
def _formula(x, u):
    return times_sigmoid(x, x) * u


@triton.jit
def swiglu_kernel(
    x, u, out, width, x_stride, u_stride, FLAT: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    apply(_formula, x, u, out, width, x_stride, u_stride, FLAT, BLOCK_SIZE)


@triton.jit
def _differentiate(pointers, offsets, mask):
    dy_ptr, x_ptr, u_ptr, dx_ptr, du_ptr = pointers
    dy = tl.load(dy_ptr + offsets, mask).to(tl.float32)
    x = tl.load(x_ptr + offsets, mask).to(tl.float32)
    u = tl.load(u_ptr + offsets, mask).to(tl.float32)
    # Both sigmoid(x) and 1 − sigmoid(x) come from the smaller exponential, so neither cancels.
    small = exp(-tl.abs(x))
    larger = 1.0 / (1.0 + small)
    sigmoid = tl.where(x < 0, small * larger, larger)
    tl.store(dx_ptr + offsets, dy * u * (sigmoid + x * (small * larger * larger)), mask)
    tl.store(du_ptr + offsets, dy * (x * sigmoid), mask)


@triton.jit
def swiglu_backward_kernel(
    dy,
    x,
    u,
    dx,
    du,
    width,
    dy_stride,
    x_stride,
    u_stride,
    FLAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    row, block = row_and_block(width, FLAT, BLOCK_SIZE)
    pointers = (
        dy + row * dy_stride,
        x + row * x_stride,
        u + row * u_stride,
        dx + row * width,
        du + row * width,
    )
    over_block(_differentiate, pointers, block, width, BLOCK_SIZE)


def prepare_swiglu(x: Tensor, u: Tensor, out: Tensor, exact: bool = True) -> Prepared:
    """Prepare the launch. Both passes ignore `exact`: one kernel serves all sizes."""
    return prepare_blocks(swiglu_kernel, {"x": x, "u": u})


def prepare_swiglu_backward(
    dy: Tensor, x: Tensor, u: Tensor, dx: Tensor, du: Tensor, exact: bool = True
) -> Prepared:
    return prepare_blocks(swiglu_backward_kernel, {"dy": dy, "x": x, "u": u})


def swiglu_backward(dy: Tensor, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """dx and du."""
    check_leading("x", x, 2)
    check_like("dy", dy, x.shape, x)
    check_like("u", u, x.shape, x)
    dx, du = output(None, x.shape, x), output(None, x.shape, x)
    tensors = *map(with_dense_rows, (dy, x, u)), dx, du
    prepare_swiglu_backward(*tensors)(*tensors)
    return dx, du


def swiglu(
    x: Tensor,
    u: Tensor,
    *,
    out: Tensor | None = None,
    BLOCK_SIZE: int | None = None,
    num_warps: int | None = None,
) -> Tensor:
    if is_tracked(x, u):
        forward = partial(swiglu, out=out, BLOCK_SIZE=BLOCK_SIZE, num_warps=num_warps)
        return track(forward, swiglu_backward, (x, u), saved=(0, 1))
    return launch_pair(swiglu_kernel, x, u, out, BLOCK_SIZE, num_warps)
