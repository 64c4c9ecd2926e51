"""x * sigmoid(x) * u"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.operators.definition import Operator, Rows
from kernelstudy.operators.shipped import hard, shapes
from kernelstudy.operators.shipped.bounds import UNDERFLOW, one_output


def inputs(M: int, N: int) -> dict[str, Shape]:
    return {"x": (M, N), "u": (M, N)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, u = rows.inputs
    exact = x * u / (1 + np.exp(-x))
    # In the negative tail the result is as sensitive as exp(x), until the sigmoid underflows.
    return exact, np.abs(exact) * (2 - np.minimum(x, 0)) + UNDERFLOW * (1 + np.abs(x * u))


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    silu = torch.nn.functional.silu
    if dtype == "float16":  # a subnormal silu(x) would lose digits before u scales it up
        return lambda x, u: (silu(x.float()) * u).to(x.dtype)
    return lambda x, u: silu(x).mul_(u)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def swiglu(x: Any, u: Any) -> Any:
        y = x.astype(mx.float32)
        return (y * mx.sigmoid(y) * u).astype(x.dtype)

    return swiglu


OPERATOR = Operator(
    name="swiglu",
    inputs=inputs,
    # Libraries round silu(x) to the storage type before they multiply.
    reference=one_output(reference, ulps=2),
    hard=hard.ACTIVATION_CLASSES,
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.each_element,
    resize=shapes.with_few_elements,
)
