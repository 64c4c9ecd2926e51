"""An update in place: the residual stream takes x, and its layer norm is returned."""

import torch.nn.functional as F

from kernelstudy import Tensor


def inputs(M, N):
    return {"x": (M, N), "residual": Tensor((M, N), mutated=True), "w": (N,)}


def torch_form(x, residual, w):
    residual += x
    return F.layer_norm(residual, w.shape, w)
