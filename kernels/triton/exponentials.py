"""The exponential, as the GPU computes it: in base 2."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
# The initial value of a running maximum. It is finite, so that -inf inputs never give inf − inf.
LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def exp(x):
    return tl.exp2(x * LOG2_E)
