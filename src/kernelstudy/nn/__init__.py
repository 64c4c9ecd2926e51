"""The shipped Triton kernels, with the signatures of `torch.nn.functional` where it has them."""

from kernelstudy.nn.functional import (
    cross_entropy,
    layer_norm,
    linear_cross_entropy,
    rms_norm,
    softmax,
    swiglu,
)
from kernelstudy.nn.ragged import ragged_rmsnorm, ragged_softmax

__all__ = [
    "cross_entropy",
    "layer_norm",
    "linear_cross_entropy",
    "ragged_rmsnorm",
    "ragged_softmax",
    "rms_norm",
    "softmax",
    "swiglu",
]
