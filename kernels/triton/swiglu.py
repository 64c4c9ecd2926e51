"""x · sigmoid(x) · u."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand
from elementwise import BLOCK_BYTES, WARPS, apply, launch_pair, over_block, times_sigmoid
from exponentials import exp
from gradients import is_tracked, track
from launches import launch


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
def swiglu_backward_kernel(dy_ptr, x_ptr, u_ptr, dx_ptr, du_ptr, size, BLOCK_SIZE: tl.constexpr):
    pointers = (dy_ptr, x_ptr, u_ptr, dx_ptr, du_ptr)
    over_block(_differentiate, pointers, tl.program_id(0), size, BLOCK_SIZE)


def swiglu_backward(
    dy: torch.Tensor, x: torch.Tensor, u: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """dx and du."""
    check_leading("x", x, 2)
    dy, u, x = operand("dy", dy, x.shape, x), operand("u", u, x.shape, x), x.contiguous()
    dx, du = torch.empty_like(x), torch.empty_like(x)
    size, block_size = x.numel(), BLOCK_BYTES // x.itemsize
    tensors, programs = (dy, x, u, dx, du), -(-size // block_size)
    launch(swiglu_backward_kernel, programs, tensors, (size, block_size), num_warps=WARPS)
    return dx, du


def swiglu(
    x: torch.Tensor,
    u: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    BLOCK_SIZE: int | None = None,
    num_warps: int | None = None,
) -> torch.Tensor:
    if is_tracked(x, u):
        forward = partial(swiglu, out=out, BLOCK_SIZE=BLOCK_SIZE, num_warps=num_warps)
        return track(forward, swiglu_backward, (x, u), saved=(0, 1))
    return launch_pair(swiglu_kernel, x, u, out, BLOCK_SIZE, num_warps)
