"""add_gelu's kernel with its launch chosen by triton.autotune, to compare with a launch sweep."""

import torch
import triton
from add_gelu import add_gelu_kernel

# The settings of studies/triton-launch-sweep.yaml.
BLOCK_SIZES = (256, 512, 1024, 2048, 4096, 8192)
WARPS = (1, 2, 4, 8, 16)
CONFIGS = [triton.Config({"BLOCK_SIZE": size}, num_warps=n) for size in BLOCK_SIZES for n in WARPS]

# The interpreter has no timer, so it gets one config. The choice is kept on disk, or each
# round would tune again and might time another launch.
_tuned = triton.autotune(
    CONFIGS[:1] if triton.knobs.runtime.interpret else CONFIGS,
    key=["width"],
    cache_results=True,
)(add_gelu_kernel)


def add_gelu(x: torch.Tensor, y: torch.Tensor, *, out: torch.Tensor) -> torch.Tensor:
    """gelu(x + y). All three tensors must be contiguous."""
    size = x.numel()
    _tuned[lambda meta: (triton.cdiv(size, meta["BLOCK_SIZE"]),)](x, y, out, size, 0, 0, FLAT=True)
    return out
