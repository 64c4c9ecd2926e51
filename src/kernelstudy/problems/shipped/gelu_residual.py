"""gelu(x) + u"""

from collections.abc import Callable
from typing import Any

from kernelstudy.model.arrays import namespace
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, derived, one_output
from kernelstudy.problems.shipped.gelu import gelu, gelu_gradient, mlx_forms
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "u": Tensor((M, N), grad=True)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, u = rows.inputs
    # 1 + tanh cancels in the negative tail, so GELU's error scales with |x|, not |gelu(x)|.
    return gelu(x) + u, abs(x) + abs(u) + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    x, _, dy = rows.inputs
    return [gelu_gradient(x, dy, rows.dtype), (dy, namespace(dy).zeros_like(dy))]


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    activate = torch.nn.functional.gelu
    return lambda x, u: activate(x, approximate="tanh").add_(u)


OPERATOR = Operator(
    name="gelu_residual",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference), gradients)),
    hard=hard.ACTIVATION_CLASSES,
    forms={"torch": torch_form, **mlx_forms(lambda activate, x, u: activate(x) + u)},
    rows=shapes.each_element,
    resize=shapes.with_few_elements,
)
