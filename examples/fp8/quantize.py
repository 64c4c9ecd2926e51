"""Two outputs of other dtypes: each row in float8, and its float32 scale."""

import torch


def inputs(M, N):
    return {"x": (M, N)}


def torch_form(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale
