"""gelu(x) + u"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.operators import hard
from kernelstudy.operators.definition import UNDERFLOW, Operand, Operator, Rows, Shape
from kernelstudy.operators.gelu import gelu, mlx_gelu


def reference(rows: Rows) -> tuple[Array, Array]:
    x, u = rows.inputs
    # 1 + tanh cancels in the negative tail, which leaves an error in proportion to x.
    return gelu(x) + u, np.abs(x) + np.abs(u) + UNDERFLOW


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    activate = torch.nn.functional.gelu
    if dtype == "float32":
        return lambda x, u: activate(x, approximate="tanh").add_(u)
    return lambda x, u: activate(x.float(), approximate="tanh").add_(u).to(x.dtype)


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    return lambda x, u: (mlx_gelu(mx, x.astype(mx.float32)) + u).astype(x.dtype)


OPERATOR = Operator(
    name="gelu_residual",
    operands=(Operand("x"), Operand("u")),
    reference=reference,
    hard=hard.ACTIVATION_CLASSES,
    torch_form=torch_form,
    mlx_form=mlx_form,
    elementwise=True,
)
