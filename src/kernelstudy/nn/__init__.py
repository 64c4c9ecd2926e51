"""The shipped Triton kernels, with the signatures of `torch.nn.functional`."""

from kernelstudy.nn.functional import (
    cross_entropy,
    layer_norm,
    linear_cross_entropy,
    rms_norm,
    softmax,
)

__all__ = ["cross_entropy", "layer_norm", "linear_cross_entropy", "rms_norm", "softmax"]
