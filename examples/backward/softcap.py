"""Logits capped at ±30, and scaled for each column."""

import torch

from kernelstudy import Tensor


def inputs(M: int, N: int) -> dict:
    return {"x": Tensor((M, N), grad=True), "w": Tensor((N,), grad=True), "cap": 30.0}


def torch_form(x: torch.Tensor, w: torch.Tensor, cap: float) -> torch.Tensor:
    return cap * torch.tanh(x / cap) * w
