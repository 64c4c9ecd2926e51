"""x / sqrt(mean(x^2) + 1e-5) * w"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.operators.definition import Operator, Rows
from kernelstudy.operators.shipped import hard, shapes
from kernelstudy.operators.shipped.bounds import UNDERFLOW, growth, one_output

EPSILON = 1e-5
# The spike is four fifths of the sum of squares.
NORM_CLASSES = (*hard.ROW_CLASSES, hard.spiked(lambda width: 2 * math.sqrt(width)))


def inputs(M: int, N: int) -> dict[str, Shape]:
    return {"x": (M, N), "w": (N,)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, w = rows.inputs
    exact = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + EPSILON) * w
    # Nothing cancels, and the square root halves the sum's relative error.
    return exact, np.abs(exact) * (1 + growth(len(w)) / 2) + UNDERFLOW


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    rms_norm, width = torch.nn.functional.rms_norm, shape[-1:]
    return lambda x, w: rms_norm(x, width, w, EPSILON)


def written_out(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def rmsnorm(x: Any, w: Any) -> Any:
        y = x.float()
        return (y * torch.rsqrt((y * y).mean(-1, keepdim=True) + EPSILON) * w).to(x.dtype)

    return rmsnorm


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x, w: mx.fast.rms_norm(x, w, EPSILON)


OPERATOR = Operator(
    name="rmsnorm",
    inputs=inputs,
    # Libraries round the normalized value to the storage type before they weigh it.
    reference=one_output(reference, ulps=2),
    hard=NORM_CLASSES,
    forms={"torch": torch_form, "written_out": written_out, "mlx": mlx_form},
    shared=("w",),
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
