"""An operator, and a variant of it: a module that owns 16 MB of weights."""

import torch

_WIDTH = 2048
HARD: dict[str, object] = {}

with torch.random.fork_rng(devices=[]):
    torch.manual_seed(0)
    layer = torch.nn.Linear(_WIDTH, _WIDTH).requires_grad_(False)


def inputs(rows: int) -> dict[str, tuple[int, int]]:
    return {"x": (rows, _WIDTH)}


def torch_form(x: torch.Tensor) -> torch.Tensor:
    return layer(x)
