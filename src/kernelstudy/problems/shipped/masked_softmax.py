"""Row r is the softmax of columns 0 to r mod N; the rest is exactly 0."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from kernelstudy.model.arrays import counting, where
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem, Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import derived, one_output
from kernelstudy.problems.shipped.passes import with_gradients
from kernelstudy.problems.shipped.softmax import classes, softmax, softmax_gradient


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True)}


def visible(rows: Rows, row: int) -> int:
    return rows.index[row] % rows.shape[-1] + 1


def reference(rows: Rows) -> tuple[Array, Array]:
    x = rows.inputs[0]
    last = counting(x, rows.index.start, rows.index.stop)[:, None] % x.shape[1]
    hidden = counting(x, 0, x.shape[1]) > last
    exact, scale = softmax(where(hidden, -math.inf, x))
    return exact, where(hidden, 0.0, scale)


def gradients(rows: Rows) -> list[Bounded]:
    return [softmax_gradient(*reference(rows), rows.inputs[1], rows.dtype)]


def loud_behind_the_mask(rows: Rows, row: int, pattern: int) -> None:
    rows.inputs[0][row, visible(rows, row) :] = 1e4


def with_hidden_elements(problem: Problem) -> Problem:
    (x, *others), (rows, width) = problem.inputs, problem.dims
    triangles, rest = divmod(rows, width)
    seen = triangles * width * (width + 1) // 2 + rest * (rest + 1) // 2
    return replace(problem, inputs=(replace(x, unread=x.size - seen), *others))


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    m, n = shape

    def seen(device: Any) -> Any:
        last = torch.arange(m, device=device, dtype=torch.int32)[:, None] % n
        return torch.arange(n, device=device, dtype=torch.int32) <= last

    kept_mask = cache(seen)

    def masked_softmax(x: Any) -> Any:
        # Inductor fuses the mask's computation into the kernel. In eager mode, a cached mask is
        # faster.
        mask = seen(x.device) if torch.compiler.is_compiling() else kept_mask(x.device)
        return torch.softmax(torch.where(mask, x, float("-inf")), -1)

    return masked_softmax


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    m, n = shape
    seen = mx.arange(n) <= mx.arange(m)[:, None] % n
    mx.eval(seen)
    return lambda x: mx.softmax(mx.where(seen, x, float("-inf")), axis=-1, precise=True)


OPERATOR = Operator(
    name="masked_softmax",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference), gradients)),
    hard=(*classes(visible), hard.by_row("masked", 2, loud_behind_the_mask)),
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
    refine=with_hidden_elements,
)
