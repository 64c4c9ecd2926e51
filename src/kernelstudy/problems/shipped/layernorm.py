"""(x - mean) / sqrt(var + eps) * w + b, with the population variance."""

from collections.abc import Callable
from typing import Any

from kernelstudy.model.arrays import sqrt
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import shapes
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    derived,
    growth,
    mean_rounding,
    one_output,
)
from kernelstudy.problems.shipped.norm_gradients import norm_gradients
from kernelstudy.problems.shipped.passes import with_gradients
from kernelstudy.problems.shipped.rmsnorm import EPSILON, NORM_CLASSES


def inputs(M: int, N: int) -> dict[str, Any]:
    return {
        "x": Tensor((M, N), grad=True),
        "w": Tensor((N,), grad=True),
        "b": Tensor((N,), grad=True),
    }


def reference(rows: Rows) -> tuple[Array, Array]:
    (x, w, b), eps = rows.inputs, rows.scalar("eps", EPSILON)
    centred = x - x.mean(axis=1, keepdims=True)
    gain = w / sqrt((centred * centred).mean(axis=1, keepdims=True) + eps)
    weighed = centred * gain
    # The mean's rounding error carries into x - mean in full, even where x - mean is tiny.
    # `weighed` and b may cancel, so the error scales with each of them, not with their sum.
    scale = abs(gain) * mean_rounding(x) + abs(weighed) * (1 + growth(len(w)) / 2) + abs(b)
    return weighed + b, scale + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    x, w, _, dy = rows.inputs
    return norm_gradients(rows, x, w, dy, rows.scalar("eps", EPSILON), centred=True)


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    layer_norm, width = torch.nn.functional.layer_norm, shape[-1:]
    return lambda x, w, b, eps=EPSILON: layer_norm(x, width, w, b, eps)


def two_pass(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    """Take the mean and then the variance. `layer_norm` compiles to Welford's update instead."""

    def layernorm(x: Any, w: Any, b: Any, eps: float = EPSILON) -> Any:
        y = x.float()
        y = y - y.mean(-1, keepdim=True)
        return (y * torch.rsqrt((y * y).mean(-1, keepdim=True) + eps) * w + b).to(x.dtype)

    return layernorm


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x, w, b, eps=EPSILON: mx.fast.layer_norm(x, w, b, eps)


OPERATOR = Operator(
    name="layernorm",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference), gradients)),
    hard=NORM_CLASSES,
    forms={"torch": torch_form, "written_out": two_pass, "mlx": mlx_form},
    optional={"eps": EPSILON},
    shared=("w", "b"),
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
