"""Check a launcher's tensors and params, and give it an output. All of it runs on every call."""

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def check_leading(name: str, x: Tensor, dims: int) -> None:
    """The first input, which the others are held against."""
    if x.dtype not in DTYPES:
        raise ValueError(f"{name} must be float32, float16 or bfloat16, not {x.dtype}")
    if x.ndim != dims:
        raise ValueError(f"{name} must have {dims} dimensions, not the shape {tuple(x.shape)}")


def check_like(name: str, tensor: Tensor, shape: tuple[int, ...], leading: Tensor) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}")
    if tensor.dtype != leading.dtype or tensor.device != leading.device:
        raise ValueError(
            f"{name} must be {leading.dtype} on {leading.device} like the first input, "
            f"not {tensor.dtype} on {tensor.device}"
        )


def operand(name: str, tensor: Tensor, shape: tuple[int, ...], leading: Tensor) -> Tensor:
    """A further input, checked and contiguous."""
    check_like(name, tensor, shape, leading)
    return tensor.contiguous()


def with_dense_rows(x: Tensor) -> Tensor:
    """Rows may lie at any stride, but a transposed input is copied: no load of it coalesces."""
    return x if x.stride(-1) == 1 else x.contiguous()


def output(out: Tensor | None, shape: tuple[int, ...], leading: Tensor) -> Tensor:
    if out is None:
        if shape == leading.shape and leading.is_contiguous():
            return torch.empty_like(leading)  # the quicker call
        return leading.new_empty(shape)
    check_like("out", out, shape, leading)
    if not out.is_contiguous():
        raise ValueError(f"out must be contiguous, but its strides are {out.stride()}")
    return out


def check_power_of_two(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high or value & (value - 1):
        raise ValueError(f"{name} must be a power of two from {low} to {high}, not {value!r}")
