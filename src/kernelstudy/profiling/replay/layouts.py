"""Express a strided tensor as a view of a contiguous one, since a study's inputs are dense."""

from itertools import pairwise
from typing import Any

from kernelstudy.model.problem import Shape
from kernelstudy.profiling.calls import Value


def _layout(value: Value) -> tuple[Shape, list[int], list[int], list[int]]:
    """How a strided tensor lies in memory, as (own, order, used, stored).

    `own` is its shape, with 1 on expanded axes. `order` lists its axes, outermost first. In that
    order, `used` has their sizes, and `stored` their sizes with the gaps that the strides skip.
    """
    shape, strides = value.shape, value.strides
    if len(strides) != len(shape) or 0 in shape:
        return shape, list(range(len(shape))), list(shape), list(shape)
    own = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    moving = [axis for axis, size in enumerate(own) if size > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    order = [next(by_stride) if axis in moving else axis for axis in range(len(own))]
    used, stored = [own[axis] for axis in order], [own[axis] for axis in order]
    # Keep the gaps that a slice of wider rows has. Overlapping windows and stepped columns cannot
    # be expressed this way, and become dense.
    for outer, inner in pairwise(moving):
        stored[inner] = max(used[inner], strides[order[outer]] // strides[order[inner]])
    return own, order, used, stored


def stored_form(value: Value) -> tuple[Shape, str]:
    """The contiguous tensor's shape, and code such as `.t()` that views it as `value`."""
    own, order, used, stored = _layout(value)
    code = ""
    if stored != used:
        slices = (":" if a == b else f":{a}" for a, b in zip(used, stored, strict=True))
        code += f"[{', '.join(slices)}]"
    if order != sorted(order):
        back = ", ".join(str(order.index(axis)) for axis in range(len(order)))
        code += ".t()" if len(order) == 2 else f".permute({back})"
    if own != value.shape:
        code += f".expand({', '.join(map(str, value.shape))})"
    return tuple(stored), code


def stored_values(value: Value, tensor: Any) -> Any:
    """The contiguous host tensor that `stored_form`'s code turns into `tensor`. Gaps hold zeros."""
    own, order, used, stored = _layout(value)
    made = tensor.new_zeros(stored, device="cpu")
    made[tuple(map(slice, used))] = tensor[tuple(map(slice, own))].permute(order)
    return made
