"""A study's tensors are contiguous. A view of one gives an operator the strides that it had."""

from itertools import pairwise

from kernelstudy.model.problem import Shape
from kernelstudy.profiling.calls import Value


def stored_form(value: Value) -> tuple[Shape, str]:
    """The shape of a contiguous tensor, and the code that makes `value` of it, such as `.t()`."""
    shape, strides = value.shape, value.strides
    if len(strides) != len(shape) or 0 in shape:
        return shape, ""
    own = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    moving = [axis for axis, size in enumerate(own) if size > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    order = [next(by_stride) if axis in moving else axis for axis in range(len(own))]
    used, stored = [own[axis] for axis in order], [own[axis] for axis in order]
    # A slice of wider rows has gaps. Overlapping windows and stepped columns become dense.
    for outer, inner in pairwise(moving):
        stored[inner] = max(used[inner], strides[order[outer]] // strides[order[inner]])
    code = ""
    if stored != used:
        slices = (":" if a == b else f":{a}" for a, b in zip(used, stored, strict=True))
        code += f"[{', '.join(slices)}]"
    if order != sorted(order):
        back = ", ".join(str(order.index(axis)) for axis in range(len(order)))
        code += ".t()" if len(order) == 2 else f".permute({back})"
    if own != shape:
        code += f".expand({', '.join(map(str, shape))})"
    return tuple(stored), code
