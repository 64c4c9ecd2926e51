"""x / sqrt(mean(x^2) + eps) * w"""

import math
from collections.abc import Callable
from typing import Any

from kernelstudy.model.arrays import sqrt
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    derived,
    growth,
    one_output,
    stored_subnormal,
)
from kernelstudy.problems.shipped.norm_gradients import norm_gradients
from kernelstudy.problems.shipped.passes import with_gradients

EPSILON = 1e-5
# A spike of 2 * sqrt(width) among standard normal values is 4/5 of the sum of squares.
NORM_CLASSES = (*hard.ROW_CLASSES, hard.spiked(lambda width: 2 * math.sqrt(width)))


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "w": Tensor((N,), grad=True)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, w = rows.inputs
    exact = x / sqrt((x * x).mean(axis=1, keepdims=True) + rows.scalar("eps", EPSILON)) * w
    # Nothing cancels, and the square root halves the sum's relative error.
    scale = abs(exact) * (1 + growth(len(w)) / 2)
    # The normalized value may be stored as a subnormal, and w multiplies that error.
    return exact, scale + (abs(w) * stored_subnormal(rows.dtype) + UNDERFLOW)


def gradients(rows: Rows) -> list[Bounded]:
    x, w, dy = rows.inputs
    return norm_gradients(rows, x, w, dy, rows.scalar("eps", EPSILON), centred=False)


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    rms_norm, width = torch.nn.functional.rms_norm, shape[-1:]
    return lambda x, w, eps=EPSILON: rms_norm(x, width, w, eps)


def written_out(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def rmsnorm(x: Any, w: Any, eps: float = EPSILON) -> Any:
        y = x.float()
        return (y * torch.rsqrt((y * y).mean(-1, keepdim=True) + eps) * w).to(x.dtype)

    return rmsnorm


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x, w, eps=EPSILON: mx.fast.rms_norm(x, w, eps)


OPERATOR = Operator(
    name="rmsnorm",
    inputs=inputs,
    # Libraries round the normalized value to the storage type before they multiply it by w.
    reference=derived(with_gradients(one_output(reference, ulps=2), gradients)),
    hard=NORM_CLASSES,
    forms={"torch": torch_form, "written_out": written_out, "mlx": mlx_form},
    optional={"eps": EPSILON},
    shared=("w",),
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
