"""The shipped operators' exact values and error bounds, as release 03c4019 had them."""

import math
from collections.abc import Callable

import numpy as np

from kernelstudy.model.dtypes import EPS, Array, spacing_at_one, ulp, widened
from kernelstudy.model.problem import Problem, Read

_UNDERFLOW = 2.0**-126 / EPS
_QUERIES_AT_ONCE = 256
Scaled = tuple[Array, Array]  # exact values, and the scale of each one's float32 rounding error


def exact_and_bound(problem: Problem, read: Read, rows: range) -> tuple[Array, Array]:
    """The exact values and the error bounds of the output's `rows`, flattened."""
    reference, ulps, epsilons = _REFERENCES[problem.operator]
    inputs = [
        widened(read(index, problem.span(x, rows))).reshape(
            x.shape if x.shared else (len(rows), -1)
        )
        for index, x in enumerate(problem.inputs)
    ]
    with np.errstate(all="ignore"):
        exact, scale = (np.ravel(array) for array in reference(problem, rows, *inputs))
    return exact, np.where(scale == 0, 0, ulps * ulp(exact, problem.dtype) + epsilons * EPS * scale)


def _growth(terms: int) -> float:
    return 1 + min(terms / 8, 2 * math.sqrt(terms))


def _rmsnorm(problem: Problem, rows: range, x: Array, w: Array) -> Scaled:
    exact = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5) * w
    return exact, np.abs(exact) * (1 + _growth(len(w)) / 2) + _UNDERFLOW


def _layernorm(problem: Problem, rows: range, x: Array, w: Array, b: Array) -> Scaled:
    centred, sums = x - x.mean(axis=1, keepdims=True), _growth(len(w))
    gain = w / np.sqrt(np.mean(centred * centred, axis=1, keepdims=True) + 1e-5)
    of_mean = np.abs(gain) * np.abs(x).mean(axis=1, keepdims=True) * (1 + sums / 8)
    scale = of_mean + np.abs(centred * gain) * (1 + sums / 2) + np.abs(b)
    return centred * gain + b, scale + _UNDERFLOW


def _softmax(problem: Problem, rows: range, x: Array) -> Scaled:
    shifted = x - x.max(axis=1, keepdims=True)
    exact = np.exp(shifted) / np.exp(shifted).sum(axis=1, keepdims=True)
    return exact, exact * (_growth(x.shape[1]) - np.maximum(shifted, -1e3)) + _UNDERFLOW


def _masked_softmax(problem: Problem, rows: range, x: Array) -> Scaled:
    hidden = np.arange(x.shape[1]) > np.array(rows)[:, None] % x.shape[1]
    exact, scale = _softmax(problem, rows, np.where(hidden, -np.inf, x))
    return exact, np.where(hidden, 0, scale)


def _swiglu(problem: Problem, rows: range, x: Array, u: Array) -> Scaled:
    exact = x * u / (1 + np.exp(-x))
    return exact, np.abs(exact) * (2 - np.minimum(x, 0)) + _UNDERFLOW * (1 + np.abs(x * u))


def _gelu(z: Array) -> Array:
    exact: Array = z / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))
    return exact


def _gelu_residual(problem: Problem, rows: range, x: Array, u: Array) -> Scaled:
    return _gelu(x) + u, np.abs(x) + np.abs(u) + _UNDERFLOW


def _add_gelu(problem: Problem, rows: range, x: Array, y: Array) -> Scaled:
    return _gelu(x + y), np.abs(x + y) + _UNDERFLOW


def _rope(problem: Problem, rows: range, x: Array, cos: Array, sin: Array) -> Scaled:
    a, b = np.split(x, 2, axis=1)
    first, second = np.hstack([a * cos, a * sin]), np.hstack([-b * sin, b * cos])
    return first + second, np.abs(first) + np.abs(second) + _UNDERFLOW


def _attention(problem: Problem, rows: range, q: Array, k: Array, v: Array) -> Scaled:
    _, heads, key_heads, queries, keys, depth, _ = problem.dims
    sums = 1 + _growth(keys) / 2 + spacing_at_one(problem.dtype) / (8 * EPS)
    exacts, scales, done = [], [], 0
    while done < len(rows):
        batch, head = divmod(rows[done] // queries, heads)
        last, group = rows[done] % queries + keys - queries, head // (heads // key_heads)
        part = q[done : done + min(keys - last, _QUERIES_AT_ONCE)] / math.sqrt(depth)
        hidden = np.arange(keys) > last + np.arange(len(part))[:, None]
        p, _ = _softmax(problem, rows, np.where(hidden, -np.inf, part @ k[batch, group].T))
        exacts.append(p @ v[batch, group])
        shaken = p * (np.abs(part) @ np.abs(k[batch, group]).T)
        spread = shaken.sum(axis=1, keepdims=True) * np.abs(exacts[-1])
        scales.append((p * sums + shaken) @ np.abs(v[batch, group]) + spread)
        done += len(part)
    return np.vstack(exacts), np.vstack(scales) + _UNDERFLOW


# Each operator's reference, `ulps` and `epsilons`. bound = ulps * ulp + epsilons * EPS * scale.
_REFERENCES: dict[str, tuple[Callable[..., Scaled], float, float]] = {
    "rmsnorm": (_rmsnorm, 2, 4),
    "layernorm": (_layernorm, 1, 4),
    "softmax": (_softmax, 1, 4),
    "masked_softmax": (_masked_softmax, 1, 4),
    "swiglu": (_swiglu, 2, 4),
    "gelu_residual": (_gelu_residual, 1, 4),
    "add_gelu": (_add_gelu, 1, 4),
    "rope": (_rope, 1, 2),
    "attention": (_attention, 1, 4),
}
