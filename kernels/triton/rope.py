"""With a row's halves a and b: (a·cos − b·sin, a·sin + b·cos)."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, operand, output, with_dense_rows
from launches import prepare_rows
from plans import describe_rows, plan_rows
from rows import EDGE, Row, choose_rows, load, load_beside, row_at, store
from schedules import tiled


@triton.jit
def _at(base, offset, target):
    return Row(base, offset, target.index, target.head, target.live, target.width)


@triton.jit
def _rotate_half(pointers, row, live, stride, half: tl.constexpr, piece, plan: tl.constexpr):
    """Compute a piece of one half of the output row.

    The plan takes each half as a row of its own, so each is aligned to vectors separately.
    """
    x_ptr, cos_ptr, sin_ptr, out_ptr = pointers
    target = row_at(out_ptr, 2 * row + half, live, plan)
    own = load(_at(x_ptr, row * stride + half * plan.width, target), piece, plan)
    other = load_beside(_at(x_ptr, row * stride + (1 - half) * plan.width, target), piece, plan)
    cos = load_beside(_at(cos_ptr, row * plan.width, target), piece, plan)
    sin = load_beside(_at(sin_ptr, row * plan.width, target), piece, plan)
    y = own * cos + other * sin if half else own * cos - other * sin
    return target, y


@triton.jit
def _rotate(pointers, row, live, stride, piece, plan: tl.constexpr):
    # Both halves load before either stores, so the second finds its lines already on their way.
    first, a = _rotate_half(pointers, row, live, stride, 0, piece, plan)
    second, b = _rotate_half(pointers, row, live, stride, 1, piece, plan)
    store(first, piece, plan, a)
    store(second, piece, plan, b)


@triton.jit(do_not_specialize=["count"])
def rope_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, partials_ptr, count, stride, plan: tl.constexpr):
    pointers = (x_ptr, cos_ptr, sin_ptr, out_ptr)
    row, live = choose_rows(tl.program_id(0) // plan.tiles, count, plan)
    tile = tl.program_id(0) % plan.tiles
    _rotate(pointers, row, live, stride, tile, plan)
    if plan.peeled:  # noqa: SIM102 - a compile-time test, while the next is made at run time
        if tile == 0:
            _rotate(pointers, row, live, stride, EDGE, plan)


def rope(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    contiguous: bool = True,
) -> torch.Tensor:
    check_leading("x", x, 2)
    count, width = x.shape
    if width % 2:
        raise ValueError(f"rope pairs the halves of a row, so its width must be even, not {width}")
    half = width // 2
    cos, sin = operand("cos", cos, (count, half), x), operand("sin", sin, (count, half), x)
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    # The plan's rows are half as wide. Passing `stride - half` makes the input count as aligned
    # like the output exactly when `stride - width` is whole vectors.
    rows = describe_rows(count, half, stride - half, contiguous, x, cos, sin, out)
    plan = plan_rows(tiled(rows), rows)
    programs = plan.programs(count) * plan.tiles
    prepare_rows(rope_kernel, plan, count, stride, programs=programs)(x, cos, sin, out)
    return out
