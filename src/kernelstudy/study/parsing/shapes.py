"""Read a shape as a study writes it. Any size in it may be a range, which makes it many shapes."""

import itertools
import math
import re
from collections.abc import Sequence

from kernelstudy.model.problem import Shape
from kernelstudy.model.study import MAX_CASES, shape_text
from kernelstudy.oracle.operator import Operator
from kernelstudy.study.parsing.yaml_nodes import Node

_NUMBER = r"\s*([0-9]{1,18})\s*"
# A `*` right after a range is its factor. Anywhere else it separates two sizes.
_SIZE = re.compile(rf"{_NUMBER}(?:\.\.{_NUMBER}(?:([:*]){_NUMBER})?)?")
_SHAPE = re.compile(rf"(?>{_SIZE.pattern})(?:[xX×*](?>{_SIZE.pattern}))*")


def read_shapes(node: Node, op: Operator) -> list[Shape]:
    """Read one shape, and expand its ranges into every combination.

    The last size varies fastest.
    """
    if not op.dims:
        raise node.error(f"{op.name} has sizes of its own. Remove `shapes`, and use `set`.")
    parts = _by_axis(node, op) if node.tag == "map" else node.some("a shape")
    text = "x".join(part.text("a shape") for part in parts)
    plain, written = text.replace("_", ""), "x".join(op.dims)
    if not _SHAPE.fullmatch(plain):
        ranges = " A range is FIRST..LAST:STEP or FIRST..LAST*FACTOR." if ".." in text else ""
        raise node.error(
            f"'{text[:80]}' is not a shape. Write {written}, in positive whole numbers.{ranges}"
        )
    axes = [_sizes(node, text[:80], size) for size in _SIZE.finditer(plain)]
    if len(axes) == 1 and len(op.dims) == 2:
        axes.insert(0, [1])
    if len(axes) != len(op.dims):
        raise node.error(f"'{text[:80]}' is not a shape of {op.name}. Write {written}.")
    if (count := math.prod(map(len, axes))) > MAX_CASES:
        raise node.error(
            f"'{text[:80]}' is {count:,} shapes, and a study has at most {MAX_CASES} cases. "
            "Use a larger step, or a shorter range."
        )
    return [_fit(node, op, shape) for shape in itertools.product(*axes)]


def _by_axis(node: Node, op: Operator) -> list[Node]:
    given = node.fields("a shape", op.dims)
    if missing := [axis for axis in op.dims if axis not in given]:
        raise node.error(f"this shape has no {missing[0]}. It needs: {', '.join(op.dims)}.")
    return [given[axis] for axis in op.dims]


def _sizes(node: Node, text: str, size: re.Match[str]) -> Sequence[int]:
    first, last, by = int(size[1]), int(size[2] or size[1]), int(size[4] or 1)
    if first == 0:
        raise node.error(f"the shape '{text}' has a size of zero. Every size must be at least 1.")
    if last < first:
        raise node.error(f"the range in '{text}' runs backwards. Write {last}..{first}.")
    if size[3] != "*":
        if by < 1:
            raise node.error(f"the range in '{text}' has a step of 0. Use 1 or more.")
        return range(first, last + 1, by)
    if by < 2:
        raise node.error(f"the range in '{text}' has a factor of {by}. Use 2 or more.")
    sizes = [first]
    while sizes[-1] * by <= last:
        sizes.append(sizes[-1] * by)
    return sizes


def _fit(node: Node, op: Operator, shape: Shape) -> Shape:
    try:
        return op.fit(shape)
    except ValueError as error:
        raise node.error(
            f"'{shape_text(shape)}' is not a shape of {op.name} ({'x'.join(op.dims)}): {error}."
        ) from None
