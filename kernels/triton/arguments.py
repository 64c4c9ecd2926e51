"""Check a launcher's tensors and params, and allocate its output. This runs on every call."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def check_leading(name: str, x: Tensor, dims: int) -> None:
    """Check the dtype and rank of the leading (first) input, which the others must match."""
    if x.dtype not in DTYPES:
        raise ValueError(f"{name} must be float32, float16 or bfloat16, not {x.dtype}")
    if x.ndim != dims:
        raise ValueError(f"{name} must have {dims} dimensions, not the shape {tuple(x.shape)}")


def check_like(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...],
    leading: Tensor,
    dtype: torch.dtype | None = None,
) -> None:
    """Check the shape, dtype and device. The device, and the default dtype, are `leading`'s."""
    if tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}")
    if tensor.dtype != (dtype or leading.dtype) or tensor.device != leading.device:
        raise ValueError(
            f"{name} must be {dtype or leading.dtype} on {leading.device}, "
            f"not {tensor.dtype} on {tensor.device}"
        )


def operand(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...],
    leading: Tensor,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Check an input other than the first, and return it contiguous."""
    check_like(name, tensor, shape, leading, dtype)
    return tensor.contiguous()


def with_dense_rows(x: Tensor) -> Tensor:
    """Copy x if its last stride is not 1, as no load would coalesce. Any row stride is fine."""
    return x if x.stride(-1) == 1 else x.contiguous()


def rows_of(name: str, x: Tensor) -> tuple[int, int, int]:
    """The count, width and stride of the rows of a matrix, or of any contiguous tensor."""
    check_leading(name, x, max(1, x.ndim))
    if x.ndim == 2:
        return *x.shape, x.stride(0)
    width = x.shape[-1]
    return x.numel() // width, width, width


def output(
    out: Tensor | None, shape: tuple[int, ...], leading: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    if out is None:
        if shape == leading.shape and leading.is_contiguous():
            return torch.empty_like(leading, dtype=dtype)  # the quicker call
        return leading.new_empty(shape, dtype=dtype)
    check_like("out", out, shape, leading, dtype)
    if not out.is_contiguous():
        raise ValueError(f"out must be contiguous, but its strides are {out.stride()}")
    return out


def allocator(shape: tuple[int, ...], dtype: torch.dtype, leading: Tensor) -> Callable[[], Tensor]:
    """A function that allocates on the current GPU like Inductor, over 2× as fast as new_empty."""
    allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{leading.device.type}")
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return partial(allocate, tuple(shape), strides, dtype)


def check_power_of_two(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high or value & (value - 1):
        raise ValueError(f"{name} must be a power of two from {low} to {high}, not {value!r}")


def check_eps(eps: object) -> float:
    if not isinstance(eps, int | float) or isinstance(eps, bool) or not eps >= 0:
        raise ValueError(f"eps must be a number that is not negative, not {eps!r}")
    return float(eps)


def check_ignore_index(ignore_index: object) -> None:
    if type(ignore_index) is not int:
        raise ValueError(f"ignore_index must be an integer, not {ignore_index!r}")
