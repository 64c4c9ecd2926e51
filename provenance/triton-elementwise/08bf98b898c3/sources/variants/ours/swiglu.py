"""x · sigmoid(x) · u."""

import torch
import triton
import triton.language as tl
from elementwise import apply, launch_pair, times_sigmoid


@triton.jit
def _formula(x, u):
    return times_sigmoid(x, x) * u


@triton.jit
def swiglu_kernel(
    x, u, out, width, x_stride, u_stride, FLAT: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    apply(_formula, x, u, out, width, x_stride, u_stride, FLAT, BLOCK_SIZE)


def swiglu(
    x: torch.Tensor,
    u: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    BLOCK_SIZE: int | None = None,
    num_warps: int | None = None,
) -> torch.Tensor:
    return launch_pair(swiglu_kernel, x, u, out, BLOCK_SIZE, num_warps)
