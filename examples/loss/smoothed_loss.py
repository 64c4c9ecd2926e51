"""A loss with labels and a scalar: cross-entropy with label smoothing."""

import torch.nn.functional as F

from kernelstudy import Tensor


def inputs(M, V):
    return {"logits": (M, V), "labels": Tensor((M,), "int64", low=0, high=V), "smoothing": 0.1}


def torch_form(logits, labels, smoothing):
    return F.cross_entropy(logits.float(), labels, reduction="none", label_smoothing=smoothing)
