"""A row's mean, and sums of the deviations from it: what layernorm and its backward share.

A row may be split into parts, one for each program. Deviations are taken from the part's own mean,
so that a large offset causes no cancellation, as it would in mean(x²) − mean². The parts' sums are
then corrected to the row's mean.

The mean of a constant row must be exact, since 1 / sqrt(eps) magnifies its error. In float32 it is
measured from an `origin`, which is the row's first element if that equals its last, and otherwise
0. That costs short 16-bit rows a tenth of their speed, so their mean is rounded back to a 16-bit
value instead.
"""

import triton
import triton.language as tl
from reductions import lane_sum
from rows import held, inside, part_of, part_size

SHRINK = tl.constexpr(2.0**-20)  # keeps a part's sum of the largest bfloat16 values finite
ROUNDING = tl.constexpr(2.0**-21)  # bounds the relative error of a constant row's mean


@triton.jit
def load_ends(row):
    if row.base.dtype.element_ty == tl.float32:
        first = row.base + row.offset
        return tl.load(first, row.live, 0.0), tl.load(first + (row.width - 1), row.live, 0.0)
    else:
        return 0.0, 0.0


@triton.jit
def origin_of(ends):
    return tl.where(ends[0] == ends[1], ends[0], 0.0)


@triton.jit
def deviation(xs, row, piece, plan: tl.constexpr, mean):
    """x − mean for one piece of the row, and 0 outside the row."""
    return tl.where(inside(row, piece, plan), held(xs, row, piece, plan, mean) - mean, 0.0)


@triton.jit
def lane_total(xs, row, piece, plan: tl.constexpr, origin):
    """Each lane's sum over one piece: of x − origin in float32, and otherwise of x · SHRINK."""
    if row.base.dtype.element_ty == tl.float32:
        return lane_sum(deviation(xs, row, piece, plan, origin))
    else:
        return lane_sum(held(xs, row, piece, plan) * SHRINK)


@triton.jit
def _rounded_back(row, mean):
    """Round `mean` to the row's 16-bit precision, unless that moves it by more than ROUNDING."""
    step: tl.constexpr = 1 << (16 if row.base.dtype.element_ty == tl.bfloat16 else 13)
    bits = (mean.to(tl.int32, bitcast=True) + step // 2) & -step
    nearest = bits.to(tl.float32, bitcast=True)
    return tl.where(tl.abs(mean - nearest) <= tl.abs(mean) * ROUNDING, nearest, mean)


@triton.jit
def part_mean(row, origin, total, plan: tl.constexpr):
    size = tl.maximum(part_size(row, part_of(plan), plan), 1.0)
    if row.base.dtype.element_ty == tl.float32:
        return origin + total / size
    else:
        return _rounded_back(row, total / (size * SHRINK))


@triton.jit
def merge(row, origin, means, squares, plan: tl.constexpr):
    """The row's mean and its sum of squared deviations, from those of its parts."""
    sizes = part_size(row, tl.arange(0, plan.parts), plan)
    mean = origin + tl.sum(sizes / row.width * (means - origin))
    if row.base.dtype.element_ty != tl.float32:
        mean = _rounded_back(row, mean)
    return mean, tl.sum(squares + sizes * (means - mean) * (means - mean))
