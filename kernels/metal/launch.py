"""Reads a kernel's file and binds it to a launch, for MLX's Metal and CUDA back ends alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import mlx.core as mx

Shape = tuple[int, ...]
Launch = Callable[..., list[mx.array]]  # takes `inputs`

_FOLDER = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_DTYPES = (mx.float32, mx.float16, mx.bfloat16)
_MAX_GRID = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Kernel:
    """A file with a kernel's body. The files that it includes become MLX's `header` argument."""

    file: str
    inputs: tuple[str, ...]


def bind(
    kernel: Kernel,
    shape: Shape,
    dtype: mx.Dtype,
    grid: tuple[int, int],
    threadgroup: tuple[int, int],
    **template: int,
) -> Launch:
    """Bind every argument but the inputs, so that each call does only the work that MLX needs."""
    if dtype not in _DTYPES:
        raise ValueError(f"{kernel.file} takes float32, float16 or bfloat16, not {dtype}")
    if max(grid) > _MAX_GRID:
        raise NotImplementedError(f"{max(grid)} threads do not fit on one axis of MLX's grid")
    return partial(
        _define(kernel),
        template=[("T", dtype), *template.items()],
        grid=(*grid, 1),  # in threads, not threadgroups
        threadgroup=(*threadgroup, 1),
        output_shapes=[shape],
        output_dtypes=[dtype],
    )


def matrix(shape: Shape) -> tuple[int, int]:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"x must have M rows of N, both at least 1, not the shape {shape}")
    return shape[0], shape[1]


def expect_shapes(kernel: Kernel, shapes: Sequence[Shape], expected: Shape) -> None:
    """Check the inputs after x: nothing stops a GPU from reading past a short one."""
    for name, shape in zip(kernel.inputs[1:], shapes, strict=True):
        if shape != expected:
            raise ValueError(f"{name} must have the shape {expected}, not {shape}")


def power_of_two(name: str, value: object, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high or value & (value - 1):
        raise ValueError(f"{name} must be a power of two from {low} to {high}, not {value!r}")
    return value


def round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@cache
def _define(kernel: Kernel) -> Launch:
    path = _FOLDER / kernel.file
    text = path.read_text(encoding="utf-8")
    define = mx.fast.cuda_kernel if path.suffix == ".cu" else mx.fast.metal_kernel
    return define(
        name=path.stem,
        input_names=list(kernel.inputs),
        output_names=["out"],
        source=_INCLUDE.sub("", text),
        header=_headers(text, set()),
        ensure_row_contiguous=True,  # MLX copies a strided input first
    )


def _headers(text: str, seen: set[str]) -> str:
    """The text of each file that `text` includes, once. MLX compiles with no include path."""
    parts = []
    for name in _INCLUDE.findall(text):
        if name not in seen:
            seen.add(name)
            header = (_FOLDER / name).read_text(encoding="utf-8")
            parts += [_headers(header, seen), _INCLUDE.sub("", header)]
    return "".join(parts)
