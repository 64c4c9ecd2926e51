"""residual += x, in place, and the output is the rmsnorm of that sum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Form, HardClass, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import rmsnorm, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, bounded, derived
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {
        "x": Tensor((M, N), grad=True),
        "residual": Tensor((M, N), mutated=True, grad=True),
        "w": Tensor((N,), grad=True),
    }


def reference(rows: Rows) -> list[Bounded]:
    x, residual, w = rows.inputs
    total = x + residual
    exact, scale = rmsnorm.reference(replace(rows, inputs=(total, w)))
    return [
        # 3 ulps, one more than rmsnorm, since a kernel may round the sum to the dtype first.
        bounded(exact, scale, rows.dtype, 3, 4),
        bounded(total, abs(total) + UNDERFLOW, rows.dtype, 1, 1),
    ]


def gradients(rows: Rows) -> list[Bounded]:
    x, residual, w, dy, dsum = rows.inputs
    (dx, bound), dw = rmsnorm.gradients(replace(rows, inputs=(x + residual, w, dy)))
    total, rounding = bounded(dx + dsum.ravel(), abs(dsum) + UNDERFLOW, rows.dtype, 1, 1)
    return [(total, bound + rounding), (total, bound + rounding), dw]


def _of_the_sum(of_norm: HardClass) -> HardClass:
    def edit(rows: Rows, patterns: Sequence[int]) -> None:
        x, residual, *_ = rows.inputs
        of_norm.edit(rows, patterns)
        residual[...] = x / 4
        x -= residual

    return replace(of_norm, edit=edit)


def _after_adding(form: Form) -> Form:
    def fused(library: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
        norm = form(library, shape, dtype)

        def add_rmsnorm(x: Any, residual: Any, w: Any, eps: float = rmsnorm.EPSILON) -> Any:
            residual += x
            return norm(residual, w, eps)

        return add_rmsnorm

    return fused


OPERATOR = Operator(
    name="add_rmsnorm",
    inputs=inputs,
    reference=derived(with_gradients(reference, gradients)),
    hard=tuple(map(_of_the_sum, rmsnorm.NORM_CLASSES)),
    forms={library: _after_adding(form) for library, form in rmsnorm.OPERATOR.forms.items()},
    optional=rmsnorm.OPERATOR.optional,
    shared=("w",),
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
