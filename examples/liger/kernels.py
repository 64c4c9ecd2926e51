"""Liger-Kernel, called as its users call it."""

import torch
from liger_kernel.transformers.functional import liger_cross_entropy, liger_rms_norm


def rmsnorm(x: torch.Tensor, w: torch.Tensor, eps: float) -> torch.Tensor:
    return liger_rms_norm(x, w, eps)


def cross_entropy(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return liger_cross_entropy(x, labels, reduction="none", loss_dtype=torch.float32, in_place=True)
