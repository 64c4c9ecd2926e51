"""x * sigmoid(x) * u"""

import importlib
from collections.abc import Callable
from typing import Any

from kernelstudy.model.arrays import exp
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    bounded,
    derived,
    one_output,
    stored_subnormal,
)
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "u": Tensor((M, N), grad=True)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, u = rows.inputs
    exact = x * u / (1 + exp(-x))
    # For x << 0, exp makes the relative error grow with |x|, until the sigmoid underflows.
    scale = abs(exact) * (2 - x.clip(None, 0)) + UNDERFLOW * (1 + abs(x * u))
    # silu(x) may be stored as a subnormal. u multiplies that error here, as dy does in du.
    return exact, scale + abs(u) * stored_subnormal(rows.dtype)


def gradients(rows: Rows) -> list[Bounded]:
    x, u, dy = rows.inputs
    sigmoid, tail = 1 / (1 + exp(-x)), 2 - x.clip(None, 0)
    dx, du = dy * u * sigmoid * (1 + x / (1 + exp(x))), dy * x * sigmoid
    # 1 - sigmoid cancels, and x multiplies that error. Beyond x = 20, 1 - sigmoid rounds to 0.
    of_dx = abs(dy * u) * (sigmoid * tail + UNDERFLOW) * (1 + abs(x.clip(None, 20)))
    of_du = abs(du) * tail + UNDERFLOW * abs(dy * x) + abs(dy) * stored_subnormal(rows.dtype)
    return [bounded(d, of + UNDERFLOW, rows.dtype, 2, 4) for d, of in ((dx, of_dx), (du, of_du))]


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    silu = torch.nn.functional.silu
    # With gradients, skip the in-place product: autograd would copy the tensor that it overwrites.
    return lambda x, u: silu(x) * u if u.requires_grad else silu(x).mul_(u)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    silu = importlib.import_module("mlx.nn").silu
    return lambda x, u: silu(x) * u


OPERATOR = Operator(
    name="swiglu",
    inputs=inputs,
    # Libraries round silu(x) to the storage type before they multiply.
    reference=derived(with_gradients(one_output(reference, ulps=2), gradients)),
    hard=hard.ACTIVATION_CLASSES,
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.each_element,
    resize=shapes.with_few_elements,
)
