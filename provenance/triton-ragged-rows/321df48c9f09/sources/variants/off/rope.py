"""With a row's halves a and b: (a·cos − b·sin, a·sin + b·cos)."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import EDGE, head_of, load, load_beside, store
from schedules import tiled


@triton.jit
def _rotate_half(pointers, row, stride, half: tl.constexpr, piece, plan: tl.constexpr):
    """Each half of the output is a row of the plan, peeled for its own alignment."""
    x_ptr, cos_ptr, sin_ptr, out_ptr = pointers
    head = head_of(2 * row + half, plan)
    own = load((x_ptr, row * stride + half * plan.width, head), piece, plan)
    other = load_beside((x_ptr, row * stride + (1 - half) * plan.width, head), piece, plan)
    cos = load_beside((cos_ptr, row * plan.width, head), piece, plan)
    sin = load_beside((sin_ptr, row * plan.width, head), piece, plan)
    y = own * cos + other * sin if half else own * cos - other * sin
    return (out_ptr, (2 * row + half) * plan.width, head), y


@triton.jit
def _rotate(pointers, row, stride, piece, plan: tl.constexpr):
    # Both halves load before either stores, so the second finds its lines already on their way.
    first, a = _rotate_half(pointers, row, stride, 0, piece, plan)
    second, b = _rotate_half(pointers, row, stride, 1, piece, plan)
    store(first, piece, plan, a)
    store(second, piece, plan, b)


@triton.jit
def rope_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, stride, plan: tl.constexpr):
    pointers = (x_ptr, cos_ptr, sin_ptr, out_ptr)
    row, tile = (tl.program_id(0) // plan.tiles).to(tl.int64), tl.program_id(0) % plan.tiles
    _rotate(pointers, row, stride, tile, plan)
    if plan.peeled:  # noqa: SIM102 - known when compiling, unlike the next
        if tile == 0:
            _rotate(pointers, row, stride, EDGE, plan)


def rope(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    contiguous: bool = True,
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    if width % 2:
        raise ValueError(f"rope pairs the halves of a row, so its width must be even, not {width}")
    half = width // 2
    cos, sin = operand("cos", cos, (rows, half), x), operand("sin", sin, (rows, half), x)
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    # Taken as rows of one half, the input is in step with the output if `stride - width` is.
    plan = plan_rows(tiled(half, x.itemsize), half, stride - half, contiguous, x, cos, sin, out)
    launch_rows(rope_kernel, rows * plan.tiles, (x, cos, sin, out), stride, plan)
    return out
