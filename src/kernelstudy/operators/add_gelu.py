"""gelu(x + y)"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.operators import hard
from kernelstudy.operators.definition import UNDERFLOW, Operand, Operator, Rows, Shape
from kernelstudy.operators.gelu import gelu, mlx_gelu


def reference(rows: Rows) -> tuple[Array, Array]:
    x, y = rows.inputs
    # 1 + tanh cancels in the negative tail, which leaves an error in proportion to the sum.
    return gelu(x + y), np.abs(x + y) + UNDERFLOW


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    activate = torch.nn.functional.gelu
    if dtype == "float32":
        return lambda x, y: activate(x + y, approximate="tanh")
    return lambda x, y: activate(x.float().add_(y), approximate="tanh").to(x.dtype)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x, y: mlx_gelu(mx, x.astype(mx.float32) + y).astype(x.dtype)


OPERATOR = Operator(
    name="add_gelu",
    operands=(Operand("x"), Operand("y")),
    reference=reference,
    hard=hard.ACTIVATION_CLASSES,
    torch_form=torch_form,
    mlx_form=mlx_form,
    elementwise=True,
)
