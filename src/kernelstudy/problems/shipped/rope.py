"""Rotary embedding. With halves a, b of a row, the result is (a*cos - b*sin, a*sin + b*cos)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelstudy.model.arrays import namespace
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, bounded, derived, one_output
from kernelstudy.problems.shipped.passes import with_gradients


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "cos": (M, N // 2), "sin": (M, N // 2)}


def reference(rows: Rows) -> tuple[Array, Array]:
    x, cos, sin = rows.inputs
    xp, a, b = namespace(x), x[:, : cos.shape[1]], x[:, cos.shape[1] :]
    first, second = xp.concat([a * cos, a * sin], axis=1), xp.concat([-b * sin, b * cos], axis=1)
    return first + second, abs(first) + abs(second) + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    """dx is dy rotated by the opposite angle. cos and sin get no gradient."""
    _, cos, sin, dy = rows.inputs
    return [bounded(*reference(replace(rows, inputs=(dy, cos, -sin))), rows.dtype, 1, 2)]


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def rope(x: Any, cos: Any, sin: Any) -> Any:
        a, b = x.chunk(2, -1)
        first, second = torch.addcmul(a * cos, b, sin, value=-1), torch.addcmul(a * sin, b, cos)
        return torch.cat([first, second], -1)

    return rope


def rotate_half(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    """The formula as language models write it, with cos and sin repeated to the whole width."""

    def rope(x: Any, cos: Any, sin: Any) -> Any:
        a, b = x.chunk(2, -1)
        return x * torch.cat([cos, cos], -1) + torch.cat([-b, a], -1) * torch.cat([sin, sin], -1)

    return rope


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    # mx.fast.rope makes its own angles, and takes no tables.
    def rope(x: Any, cos: Any, sin: Any) -> Any:
        a, b = mx.split(x, 2, axis=-1)
        return mx.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)

    return rope


OPERATOR = Operator(
    name="rope",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference, epsilons=2), gradients)),
    hard=(hard.LARGE, hard.TINY, hard.CONSTANT, hard.ZERO, hard.spiked(lambda width: 1000)),
    forms={"torch": torch_form, "rotate_half": rotate_half, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
    fit=lambda shape: (shape[0], shape[1] + shape[1] % 2),
)
