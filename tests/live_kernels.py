"""A Triton kernel for the tests of `bench`."""

import triton
import triton.language as tl


@triton.jit
def scale(x, BLOCK: tl.constexpr):
    at = x + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) * 1.001)
