"""The sum of the cross-entropies of the logits x w^T, in float32. A label of -100 adds nothing."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelstudy.model.arrays import counting, exp, in_float64, namespace, sqrt
from kernelstudy.model.dtypes import EPS, Array, spacing_at_one, ulp
from kernelstudy.model.problem import Problem, Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.bounds import UNDERFLOW, derived, growth
from kernelstudy.problems.shipped.cross_entropy import IGNORED, check_labels, logsumexp

_PRODUCTS = {"forward": 1, "backward": 2, "both": 3}
_MOST_LOGITS = 1 << 26  # the reference holds about ten float64 arrays of this many elements


def inputs(M: int, D: int, V: int) -> dict[str, Any]:
    reach = math.sqrt(3 / D)  # so that the logits have a variance of 1
    return {
        "x": Tensor((M, D), grad=True),
        "w": Tensor((V, D), low=-reach, high=reach, grad=True),
        "labels": Tensor((M,), "int64", low=0, high=V),
    }


def refine(problem: Problem) -> Problem:
    """Set the flops. The loss sums all rows, so neither it nor its gradient is split by row."""
    inputs = (replace(x, shared=x.shared or x.gradient_of is not None) for x in problem.inputs)
    outputs = (replace(y, shared=y.shared or y.gradient_of is None) for y in problem.outputs)
    flops = 2 * _PRODUCTS[problem.pass_] * math.prod(problem.dims)
    return replace(problem, inputs=tuple(inputs), outputs=tuple(outputs), flops=flops)


def _logits(x: Array, w: Array, dtype: str) -> Bounded:
    """The logits and their bound, which allows a logit and a partial sum to round to `dtype`."""
    depth, logits = x.shape[1], x @ w.T
    of_x, of_w = (namespace(x).sqrt(namespace(x).einsum("ij,ij->i", a, a)) for a in (x, w))
    typical = of_x[:, None] * (of_w / math.sqrt(depth))
    stored = spacing_at_one(dtype) / 2
    return logits, stored * abs(logits) + (stored + 4 * EPS * growth(depth)) * typical


def reference(rows: Rows) -> list[Bounded]:
    """The exact results and bounds, computed in blocks of rows, since the logits are very large."""
    x, w, labels, *dloss = rows.inputs
    xp, step, found = namespace(x), max(1, _MOST_LOGITS // len(w)), dict[str, Bounded]()
    for start in range(0, len(x), step):
        block = slice(start, start + step)
        part = _of_block(replace(rows, inputs=(x[block], w, labels[block], *dloss)))
        for name, (exact, bound) in found.items():
            later, of_later = part[name]
            if name == "dx":
                part[name] = xp.concat([exact, later]), xp.concat([bound, of_later])
            else:  # the loss's bound is a plain sum over rows, and dw's errors add as squares
                total = bound + of_later if name == "loss" else xp.hypot(bound, of_later)
                part[name] = exact + later, total
        found = part
    return list(found.values())


def _of_block(rows: Rows) -> dict[str, Bounded]:
    x, w, labels, *dloss = rows.inputs
    check_labels(labels, len(w))
    counted = labels != IGNORED
    onehot = counting(x, 0, len(w)) == labels
    logits, of_logits = _logits(x, w, rows.dtype)
    total = logsumexp(logits)
    p = exp(logits - total) * counted
    # The most that the logits' errors can move the logsumexp, plus its own rounding error.
    of_total = logsumexp(logits + of_logits) - total + 4 * EPS * (growth(len(w)) + abs(total))

    loss = (total * counted).sum() - logits[onehot].sum()
    of_loss = (of_total * counted).sum() + of_logits[onehot].sum()
    of_loss += EPS * growth(rows.problem.rows) * loss
    found = {} if rows.problem.pass_ == "backward" else {"loss": (loss[None], of_loss[None])}
    if dloss:
        highest = exp((logits - total + of_logits + of_total).clip(None, 0)) * counted
        of_p = namespace(p).maximum(highest - p, p * (of_logits + of_total).clip(None, 1))
        found["dx"], found["dw"] = _gradients(rows, p - in_float64(onehot), of_p, dloss[0].item())
    return found


def _gradients(rows: Rows, dlogits: Array, of_p: Array, dloss: float) -> list[Bounded]:
    """dx, and these rows' part of dw. A variable `of_x` bounds the error of x.

    Kernels round the logits' gradient to the dtype, before or after `dloss` scales it. They also
    round a few partial sums of dw. Errors of random sign add as squares, and
    3 * sqrt(sum of squares) is five standard deviations.
    """
    (x, w, labels, _), dtype = rows.inputs, rows.dtype
    xp, counted = namespace(x), in_float64(labels != IGNORED)
    relative = spacing_at_one(dtype) + 4 * EPS * growth(max(len(w), rows.problem.rows))
    least = (ulp(0 * counted, dtype) + EPS * UNDERFLOW) * (1 + abs(dloss)) * counted
    squares = ((of_p + relative * abs(dlogits)) * abs(dloss) + least) ** 2
    largest = xp.maximum(xp.max(w, axis=1), -xp.min(w, axis=1))
    dx, dw = dlogits @ w * dloss, dlogits.T @ (x * dloss)
    of_dx = ulp(dx, dtype) + 3 * sqrt(squares @ largest**2)[:, None]
    return [(dx, of_dx * counted), (dw, 3 * sqrt(squares.T @ x**2))]


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    linear, cross_entropy = torch.nn.functional.linear, torch.nn.functional.cross_entropy
    return lambda x, w, labels: cross_entropy(linear(x, w).float(), labels, reduction="sum")


def written_out(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def linear_cross_entropy(x: Any, w: Any, labels: Any) -> Any:
        logits = (x @ w.T).float()
        chosen = logits.gather(-1, labels.clamp(min=0)[:, None])[:, 0]
        return torch.where(labels == IGNORED, 0, logits.logsumexp(-1) - chosen).sum()

    return linear_cross_entropy


def chunked(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    if not hasattr(torch.nn, "LinearCrossEntropyOptions"):
        raise NotImplementedError(f"torch {torch.__version__} has no linear_cross_entropy")
    fused, options = torch.nn.functional.linear_cross_entropy, torch.nn.LinearCrossEntropyOptions()
    return lambda x, w, labels: fused(x, w, labels, reduction="sum", options=options).float()


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def linear_cross_entropy(x: Any, w: Any, labels: Any) -> Any:
        logits = (x @ w.T).astype(mx.float32)
        chosen = mx.take_along_axis(logits, mx.maximum(labels, 0)[:, None], axis=-1)[:, 0]
        return mx.where(labels == IGNORED, 0, mx.logsumexp(logits, axis=-1) - chosen).sum()

    return linear_cross_entropy


OPERATOR = Operator(
    name="linear_cross_entropy",
    inputs=inputs,
    outputs=lambda problem: {"loss": Tensor((), "float32")},
    reference=derived(reference),
    hard=(
        hard.scaled("large", 5, 300),
        hard.ZERO,
        *hard.of_labels(2, IGNORED),
    ),
    forms={"torch": torch_form, "written_out": written_out, "chunked": chunked, "mlx": mlx_form},
    shared=("w",),
    rows=shapes.along_the_last_axis,
    resize=lambda shape, rows: (rows, *shape[1:]),
    refine=refine,
)
