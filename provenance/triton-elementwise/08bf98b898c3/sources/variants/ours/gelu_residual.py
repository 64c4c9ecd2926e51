"""gelu(x) + u."""

import torch
import triton
import triton.language as tl
from elementwise import apply, gelu, launch_pair


@triton.jit
def _formula(x, u):
    return gelu(x) + u


@triton.jit
def gelu_residual_kernel(
    x, u, out, width, x_stride, u_stride, FLAT: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    apply(_formula, x, u, out, width, x_stride, u_stride, FLAT, BLOCK_SIZE)


def gelu_residual(
    x: torch.Tensor,
    u: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    BLOCK_SIZE: int | None = None,
    num_warps: int | None = None,
) -> torch.Tensor:
    return launch_pair(gelu_residual_kernel, x, u, out, BLOCK_SIZE, num_warps)
