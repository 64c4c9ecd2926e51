import torch


def by_reciprocal(x):
    """A value halfway between two float8s may round the other way here. Either is right."""
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 448
    return (x * scale.reciprocal()).clamp_(-448, 448).to(torch.float8_e4m3fn), scale
