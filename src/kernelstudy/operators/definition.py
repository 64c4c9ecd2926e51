"""What defines an operator.

To the oracle, every operator is a stack of independent rows of output. A row of an elementwise
operator is one element, and a row of attention is one query. So any range of rows can be checked
without the others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelstudy.model.dtypes import EPS, Array

Shape: TypeAlias = tuple[int, ...]
# (torch or mlx.core, shape, dtype) -> that library's best way to do the operator
Form: TypeAlias = Callable[[Any, Shape, str], Callable[..., Any]]

# Adds float32's smallest normal number to a bound: below it, a result may be flushed to zero.
UNDERFLOW = 2.0**-126 / EPS


def growth(terms: int) -> float:
    """How the error of a float32 sum grows: linearly at worst, then as a random walk."""
    return 1 + min(terms / 8, 2 * math.sqrt(terms))


def whole(shape: Shape) -> Shape:
    return shape


def one_row(shape: Shape) -> Shape:
    return shape[-1:]


@dataclass(frozen=True)
class Operand:
    name: str
    shape: Callable[[Shape], Shape] = whole
    shared: bool = False  # every row reads it, as with weights; otherwise it splits by rows


@dataclass(frozen=True)
class Rows:
    """Some consecutive rows of a problem, with their inputs in float64."""

    shape: Shape
    dtype: str
    index: range
    inputs: tuple[Array, ...]  # a split input is [rows, width]; a shared one has its own shape


@dataclass(frozen=True)
class HardClass:
    """A class of hard input: `patterns` rows, each made by editing seeded normal values."""

    name: str
    patterns: int
    edit: Callable[[Rows, int, int], None]  # (rows, which of them, which pattern), in place


@dataclass(frozen=True)
class Operator:
    name: str
    operands: tuple[Operand, ...]
    reference: Callable[[Rows], tuple[Array, Array]]  # the exact rows, and their scale
    hard: tuple[HardClass, ...]
    torch_form: Form
    mlx_form: Form
    # The operator in plain torch arithmetic, where Inductor may compile that better.
    written_out: Form | None = None
    ulps: float = 1  # `a` and `b` of the error bound
    epsilons: float = 4
    dims: tuple[str, ...] = ("M", "N")
    elementwise: bool = False
    output_shape: Callable[[Shape], Shape] = whole
    # The shape that is really used; raises ValueError, with the rule, for an impossible one.
    fit: Callable[[Shape], Shape] = whole
    # Elements that must be read of the first input, where that is not all of it.
    reads: Callable[[Shape], int] | None = None
    # Of a user's own operator alone. Several `outputs` lie end to end in `output_shape`.
    outputs: tuple[Shape, ...] = ()
    moved: int = 0
    domain: Callable[[Sequence[Array]], list[Array]] | None = None

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.operands)

    @property
    def own(self) -> bool:
        return bool(self.outputs)

    def output_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        return self.outputs or (self.output_shape(shape),)

    def input_shapes(self, shape: Shape) -> list[Shape]:
        return [operand.shape(shape) for operand in self.operands]

    def row_count(self, shape: Shape) -> int:
        return math.prod(self.output_shape(shape)) // self.row_width(shape)

    def row_width(self, shape: Shape) -> int:
        if self.own:
            return math.prod(self.output_shape(shape))
        return 1 if self.elementwise else self.output_shape(shape)[-1]

    def input_span(self, shape: Shape, operand: int, rows: range) -> range:
        """The flat elements of one input on which `rows` depend."""
        size = math.prod(self.operands[operand].shape(shape))
        if self.operands[operand].shared:
            return range(size)
        width = size // self.row_count(shape)
        return range(rows.start * width, rows.stop * width)

    def output_span(self, shape: Shape, rows: range) -> range:
        width = self.row_width(shape)
        return range(rows.start * width, rows.stop * width)

    def elements_read(self, shape: Shape) -> list[int]:
        sizes = [math.prod(s) for s in self.input_shapes(shape)]
        return [self.reads(shape), *sizes[1:]] if self.reads else sizes

    def elements_moved(self, shape: Shape) -> int:
        return self.moved or sum(self.elements_read(shape)) + math.prod(self.output_shape(shape))
