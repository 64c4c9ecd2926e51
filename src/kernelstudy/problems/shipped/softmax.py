"""exp(x - max) / its sum, along each row."""

import math
from collections.abc import Callable
from typing import Any

from kernelstudy.model.arrays import counting, exp, namespace, where
from kernelstudy.model.dtypes import EPS, Array, ulp
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, HardClass, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, bounded, derived, growth, one_output
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True)}


def softmax(x: Array) -> tuple[Array, Array]:
    """The exact rows and their error scale (see bounds.py).

    exp turns the rounding of x - max into a relative error, so the scale grows with |x - max|.
    """
    shifted = x - namespace(x).max(x, axis=1, keepdims=True)
    exact = exp(shifted)
    exact /= exact.sum(axis=1, keepdims=True)
    return exact, exact * (growth(x.shape[1]) - shifted.clip(-1e3, None)) + UNDERFLOW


def softmax_gradient(
    p: Array,
    scale: Array,
    dy: Array,
    dtype: str,
    row_sum: Callable[[Array], Array] = lambda terms: terms.sum(axis=1, keepdims=True),
) -> Bounded:
    """p * (dy - sum(p * dy)). The bound allows for rounding both p and p * dy to `dtype`."""
    error = where(scale > 0, scale + 2 * ulp(p, dtype) / (4 * EPS), 0.0)
    total, of_total = row_sum(p * dy), row_sum(error * abs(dy))
    return bounded(p * (dy - total), error * (abs(dy) + abs(total)) + p * of_total, dtype, 1, 4)


def gradients(rows: Rows) -> list[Bounded]:
    x, dy = rows.inputs
    return [softmax_gradient(*softmax(x), dy, rows.dtype)]


def classes(width_of: Callable[[Rows, int], int]) -> tuple[HardClass, ...]:
    """Softmax's edge cases. `width_of(rows, row)` gives the number of unmasked columns in a row."""

    def masked(rows: Rows, row: int, pattern: int) -> None:
        x, width = rows.inputs[0][row], width_of(rows, row)
        columns = counting(x, 0, width)
        kept = (columns % 2 == 0, columns <= width // 3, columns >= 2 * width // 3, columns == 0)
        x[:width][~(kept[pattern] if pattern < len(kept) else columns == width - 1)] = -math.inf

    return (
        hard.scaled("large", 30, 1e4),
        hard.TINY,
        hard.OFFSET,
        hard.CONSTANT,
        hard.ZERO,
        hard.spiked(lambda width: math.log(width) + 1, width_of),  # holds most of the row's sum
        hard.spiked(lambda width: 200, width_of),  # overflows unless the max is subtracted
        hard.by_row("masked", 5, masked),
    )


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x: torch.softmax(x, -1)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x: mx.softmax(x, axis=-1, precise=True)


OPERATOR = Operator(
    name="softmax",
    inputs=inputs,
    reference=derived(with_gradients(one_output(lambda rows: softmax(rows.inputs[0])), gradients)),
    hard=classes(lambda rows, row: rows.shape[-1]),
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
