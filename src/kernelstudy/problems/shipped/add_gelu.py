"""gelu(x + y)"""

from collections.abc import Callable
from typing import Any

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, derived, one_output
from kernelstudy.problems.shipped.gelu import gelu, gelu_gradient, mlx_forms
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "y": Tensor((M, N), grad=True)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, y = rows.inputs
    # 1 + tanh cancels in the negative tail, so the error's scale is |x + y|, not |result|.
    return gelu(x + y), abs(x + y) + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    x, y, dy = rows.inputs
    return [gelu_gradient(x + y, dy, rows.dtype)] * 2


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    activate = torch.nn.functional.gelu
    return lambda x, y: activate(x + y, approximate="tanh")


OPERATOR = Operator(
    name="add_gelu",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference), gradients)),
    hard=hard.ACTIVATION_CLASSES,
    forms={"torch": torch_form, **mlx_forms(lambda activate, x, y: activate(x + y))},
    rows=shapes.each_element,
    resize=shapes.with_few_elements,
)
