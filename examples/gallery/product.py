"""The sine of a linear layer, with gradients."""

import torch

from kernelstudy import Tensor


def inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    return {"x": Tensor((M, K), grad=True), "w": Tensor((N, K), grad=True)}


def torch_form(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x @ w.T).sin()
