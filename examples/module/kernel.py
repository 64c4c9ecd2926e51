import torch
import torch.nn.functional as F


def fused(
    x: torch.Tensor, norm: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
) -> torch.Tensor:
    """Adds the residual inside the last product."""
    gate, up = F.linear(F.rms_norm(x, norm.shape, norm, 1e-5), gate_up).chunk(2, -1)
    return torch.addmm(x, F.silu(gate) * up, down.T)
