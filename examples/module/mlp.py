"""A transformer's MLP block. Its parameters are inputs, so every variant gets the same weights."""

from functools import cache

import torch
from torch import nn

from kernelstudy import Tensor


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width, eps=1e-5)
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = self.gate_up(self.norm(x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


@cache
def block(width: int, hidden: int) -> Block:
    with torch.device("meta"):  # its own parameters are never used
        return Block(width, hidden)


def inputs(M: int, D: int, H: int) -> dict:
    def weight(rows: int, columns: int) -> Tensor:
        return Tensor((rows, columns), low=-(columns**-0.5), high=columns**-0.5, grad=True)

    return {
        "x": Tensor((M, D), grad=True),
        "norm": Tensor((D,), low=0.5, high=1.5, grad=True),
        "gate_up": weight(2 * H, D),
        "down": weight(D, H),
    }


def flops(M: int, D: int, H: int) -> int:
    return 6 * M * D * H


def torch_form(
    x: torch.Tensor, norm: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
) -> torch.Tensor:
    weights = {"norm.weight": norm, "gate_up.weight": gate_up, "down.weight": down}
    return torch.func.functional_call(block(*down.shape), weights, x)
