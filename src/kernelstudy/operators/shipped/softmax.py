"""exp(x - max) / its sum, along each row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.operators.definition import HardClass, Operator, Rows
from kernelstudy.operators.shipped import hard, shapes
from kernelstudy.operators.shipped.bounds import UNDERFLOW, growth, one_output


def inputs(M: int, N: int) -> dict[str, Shape]:
    return {"x": (M, N)}


def softmax(x: Array) -> tuple[Array, Array]:
    """The exact rows and their scale: exp turns its argument's rounding into relative error."""
    shifted = x - x.max(axis=1, keepdims=True)
    exact = np.exp(shifted)
    exact /= exact.sum(axis=1, keepdims=True)
    return exact, exact * (growth(x.shape[1]) - np.maximum(shifted, -1e3)) + UNDERFLOW


def classes(width_of: Callable[[Rows, int], int]) -> tuple[HardClass, ...]:
    """`width_of` gives the number of columns that count in a row."""

    def masked(rows: Rows, row: int, pattern: int) -> None:
        x, width = rows.inputs[0][row], width_of(rows, row)
        columns = np.arange(width)
        kept = (columns % 2 == 0, columns <= width // 3, columns >= 2 * width // 3, columns == 0)
        x[:width][~(kept[pattern] if pattern < len(kept) else columns == width - 1)] = -np.inf

    return (
        hard.scaled("large", 30, 1e4),
        hard.TINY,
        hard.OFFSET,
        hard.CONSTANT,
        hard.ZERO,
        hard.spiked(lambda width: math.log(width) + 1, width_of),  # most of the sum
        hard.spiked(lambda width: 200, width_of),  # overflows unless it is taken as the maximum
        hard.by_row("masked", 5, masked),
    )


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x: torch.softmax(x, -1)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x: mx.softmax(x, axis=-1, precise=True)


OPERATOR = Operator(
    name="softmax",
    inputs=inputs,
    reference=one_output(lambda rows: softmax(rows.inputs[0])),
    hard=classes(lambda rows, row: rows.shape[-1]),
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
