"""The float32 loss of each row, logsumexp(x) - x[label], or 0 where the label is -100."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernelstudy.model.arrays import counting, exp, in_float64, namespace, where
from kernelstudy.model.dtypes import EPS, Array, spacing_at_one, ulp
from kernelstudy.model.problem import Problem, Shape
from kernelstudy.oracle.operator import Bounded, HardClass, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes, softmax
from kernelstudy.problems.shipped.bounds import UNDERFLOW, bounded, derived, growth
from kernelstudy.problems.shipped.passes import with_gradients

IGNORED = -100


def inputs(M: int, N: int) -> dict[str, Any]:
    return {"x": Tensor((M, N), grad=True), "labels": Tensor((M,), "int64", low=0, high=N)}


def outputs(problem: Problem) -> dict[str, Tensor]:
    return {"loss": Tensor(problem.dims[:1], "float32")}


def logsumexp(x: Array) -> Array:
    xp = namespace(x)
    most = xp.max(x, axis=1, keepdims=True)
    total: Array = most + xp.log(exp(x - most).sum(axis=1, keepdims=True))
    return total


def check_labels(labels: Array, classes: int) -> None:
    if ((labels != IGNORED) & ((labels < 0) | (labels >= classes))).any():
        raise ValueError(f"a label must be from 0 to {classes - 1}, or {IGNORED}")


def _at_labels(x: Array, labels: Array) -> Array:
    """x[label] for each row. An ignored label picks column 0."""
    chosen: Array = namespace(x).take_along_axis(x, labels.clip(0, None), axis=1)
    return chosen


def loss(rows: Rows) -> Bounded:
    """The exact loss and its bound.

    log turns the sum's relative error into an absolute one. logsumexp and x[label] may cancel, so
    the error also grows with the size of each.
    """
    x, labels = rows.inputs
    counted, total = labels != IGNORED, logsumexp(x)
    check_labels(labels, x.shape[1])
    chosen = _at_labels(x, labels)
    scale = growth(x.shape[1]) + abs(total) + abs(chosen)
    return bounded(where(counted, total - chosen, 0), where(counted, scale, 0), "float32", 1, 4)


def gradient(rows: Rows) -> Bounded:
    x, labels, *_ = rows.inputs
    p, scale = softmax.softmax(x)
    onehot, counted = in_float64(counting(x, 0, x.shape[1]) == labels), labels != IGNORED
    # Kernels compute p as exp(x - logsumexp), and may round it before they subtract the one-hot.
    stored = onehot * spacing_at_one(rows.dtype) / (8 * EPS)
    # At the label, a kernel may sum the other classes' p instead, since 1 - p cancels as p nears 1.
    of_others = onehot * (scale * (1 - onehot)).sum(axis=1, keepdims=True)
    scale += p * (abs(logsumexp(x)) + stored) + of_others
    return bounded(where(counted, p - onehot, 0), where(counted, scale, 0), rows.dtype, 1, 4)


def gradients(rows: Rows) -> list[Bounded]:
    """dx. One more ulp allows for a kernel that rounds dx in its forward pass, then scales it."""
    x, _, dloss = rows.inputs
    exact, bound = (part.reshape(x.shape) for part in gradient(rows))
    exact, bound = exact * dloss, bound * abs(dloss)
    return [(exact, where(bound > 0, bound + ulp(exact, rows.dtype) + EPS * UNDERFLOW, 0))]


def _with_visible_labels(of_softmax: HardClass) -> HardClass:
    """Adapt an edge case of softmax: a label that points at -inf moves to the row's maximum."""

    def edit(rows: Rows, patterns: Sequence[int]) -> None:
        of_softmax.edit(rows, patterns)
        x, labels, *_ = rows.inputs
        masked = abs(_at_labels(x, labels)) == math.inf
        labels[...] = where(masked, namespace(x).argmax(x, axis=1, keepdims=True), labels)

    return replace(of_softmax, edit=edit)


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    cross_entropy = torch.nn.functional.cross_entropy
    return lambda x, labels: cross_entropy(x.float(), labels, reduction="none")


def written_out(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def cross_entropy(x: Any, labels: Any) -> Any:
        y = x.float()
        chosen = y.gather(-1, labels.clamp(min=0)[:, None])[:, 0]
        return torch.where(labels == IGNORED, 0, y.logsumexp(-1) - chosen)

    return cross_entropy


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def cross_entropy(x: Any, labels: Any) -> Any:
        y = x.astype(mx.float32)
        chosen = mx.take_along_axis(y, mx.maximum(labels, 0)[:, None], axis=-1)[:, 0]
        return mx.where(labels == IGNORED, 0, mx.logsumexp(y, axis=-1) - chosen)

    return cross_entropy


OPERATOR = Operator(
    name="cross_entropy",
    inputs=inputs,
    outputs=outputs,
    reference=derived(with_gradients(lambda rows: [loss(rows)], gradients)),
    hard=(
        *map(_with_visible_labels, softmax.OPERATOR.hard),
        *hard.of_labels(1, IGNORED),
    ),
    forms={"torch": torch_form, "written_out": written_out, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    resize=shapes.with_rows,
)
