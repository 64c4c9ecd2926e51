"""(x - mean) / sqrt(var + 1e-5) * w + b, with the population variance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.operators.definition import Operator, Rows
from kernelstudy.operators.shipped import shapes
from kernelstudy.operators.shipped.bounds import UNDERFLOW, growth, one_output
from kernelstudy.operators.shipped.rmsnorm import EPSILON, NORM_CLASSES


def inputs(M: int, N: int) -> dict[str, Shape]:
    return {"x": (M, N), "w": (N,), "b": (N,)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, w, b = rows.inputs
    centred = x - x.mean(axis=1, keepdims=True)
    gain = w / np.sqrt(np.mean(centred * centred, axis=1, keepdims=True) + EPSILON)
    weighed, sums = centred * gain, growth(len(w))
    # The mean's error survives the subtraction, and the product cancels against b.
    mean_error = np.abs(x).mean(axis=1, keepdims=True) * (1 + sums / 8)
    scale = np.abs(gain) * mean_error + np.abs(weighed) * (1 + sums / 2) + np.abs(b)
    return weighed + b, scale + UNDERFLOW


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    layer_norm, width = torch.nn.functional.layer_norm, shape[-1:]
    return lambda x, w, b: layer_norm(x, width, w, b, EPSILON)


def two_pass(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    """Plain sums, where `layer_norm` compiles to Welford's update."""

    def layernorm(x: Any, w: Any, b: Any) -> Any:
        y = x.float()
        y = y - y.mean(-1, keepdim=True)
        return (y * torch.rsqrt((y * y).mean(-1, keepdim=True) + EPSILON) * w + b).to(x.dtype)

    return layernorm


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    if dtype == "float32":
        return lambda x, w, b: mx.fast.layer_norm(x, w, b, EPSILON)
    # Given 16-bit arrays, it rounds before it adds b.
    return lambda x, w, b: mx.fast.layer_norm(x.astype(mx.float32), w, b, EPSILON).astype(x.dtype)


OPERATOR = Operator(
    name="layernorm",
    inputs=inputs,
    reference=one_output(reference),
    hard=NORM_CLASSES,
    forms={"torch": torch_form, "written_out": two_pass, "mlx": mlx_form},
    shared=("w", "b"),
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
