"""gelu(x + y)."""

import torch
import triton
import triton.language as tl
from elementwise import apply, gelu, launch_pair


@triton.jit
def _formula(x, y):
    return gelu(x + y)


@triton.jit
def add_gelu_kernel(
    x, y, out, width, x_stride, y_stride, FLAT: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    apply(_formula, x, y, out, width, x_stride, y_stride, FLAT, BLOCK_SIZE)


def add_gelu(
    x: torch.Tensor,
    y: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    BLOCK_SIZE: int | None = None,
    num_warps: int | None = None,
) -> torch.Tensor:
    return launch_pair(add_gelu_kernel, x, y, out, BLOCK_SIZE, num_warps)
