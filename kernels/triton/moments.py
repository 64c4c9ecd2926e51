"""A row's mean, and sums of the deviations from it: what layernorm and its backward share.

Deviations are taken from the mean of a program's own part, so that an offset which the row shares
never cancels, as it would in mean(x²) − mean². The parts' sums are then moved to the row's mean.
"""

import triton
import triton.language as tl
from rows import held, inside, part_of, part_size


@triton.jit
def part_mean(total, plan: tl.constexpr):
    return total / tl.maximum(part_size(part_of(plan), plan), 1.0)


@triton.jit
def deviation(xs, row, piece, plan: tl.constexpr, mean):
    """0 outside the row."""
    return tl.where(inside(piece, plan), held(xs, row, piece, plan, mean) - mean, 0.0)


@triton.jit
def merge(means, squares, plan: tl.constexpr):
    """The row's mean and its sum of squared deviations, from those of its parts."""
    sizes = part_size(tl.arange(0, plan.parts), plan)
    mean = tl.sum(sizes * means) / plan.width
    return mean, tl.sum(squares + sizes * (means - mean) * (means - mean))
