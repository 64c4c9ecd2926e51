"""softmax(q k^T / sqrt(D)) v, with grouped key heads and a causal mask aligned at the last key."""

import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from kernelstudy.model.arrays import counting, exp, namespace, where
from kernelstudy.model.dtypes import EPS, Array, spacing_at_one
from kernelstudy.model.problem import Problem, Shape
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import hard, shapes
from kernelstudy.problems.shipped.attention_gradients import head_gradients
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    derived,
    growth,
    one_output,
    stored_subnormal,
)
from kernelstudy.problems.shipped.passes import with_gradients

_EPSILONS = 4
_QUERIES_AT_ONCE = 256  # bounds the memory of the scores


def inputs(B: int, Hq: int, Hkv: int, Q: int, K: int, D: int, Dv: int) -> dict[str, Any]:
    sizes = {"q": (B, Hq, Q, D), "k": (B, Hkv, K, D), "v": (B, Hkv, K, Dv)}
    return {name: Tensor(shape, grad=True) for name, shape in sizes.items()}


def fit(shape: Shape) -> Shape:
    _, heads, key_heads, queries, keys, _, _ = shape
    if heads % key_heads or queries > keys:
        raise ValueError("Hkv must divide Hq, and Q cannot exceed K")
    return shape


def with_flops(problem: Problem) -> Problem:
    """Set the forward pass's flops: two products over the keys that each query sees."""
    batch, heads, _, queries, keys, depth, value_depth = problem.dims
    pairs = queries * keys - queries * (queries - 1) // 2
    flops = 2 * batch * heads * pairs * (depth + value_depth)
    return replace(problem, flops=flops) if problem.pass_ == "forward" else problem


def with_few_heads(shape: Shape, rows: int) -> Shape:
    """A small shape that still has several blocks of queries and keys. `rows` is ignored."""
    _, heads, key_heads, queries, keys, *depths = shape
    keys, group, key_heads = shapes.cut(keys, 256), min(heads // key_heads, 2), min(key_heads, 2)
    return 1, group * key_heads, key_heads, min(shapes.cut(queries, 64), keys), keys, *depths


def locate(shape: Shape, row: int) -> tuple[int, int, int]:
    """For one row of q: its batch, its key head, and the index of the last key that it sees."""
    _, heads, key_heads, queries, keys, _, _ = shape
    batch, head = divmod(row // queries, heads)
    return batch, head // (heads // key_heads), row % queries + keys - queries


def _blocks(rows: Rows) -> Iterator[tuple[slice, tuple[int, int], int]]:
    """Yield (slice of rows, (batch, key head), the first row's last visible key) for each block."""
    done = 0
    while done < len(rows.index):
        batch, head, last = locate(rows.shape, rows.index[done])
        count = min(rows.shape[4] - last, len(rows.index) - done, _QUERIES_AT_ONCE)
        yield slice(done, done + count), (batch, head), last
        done += count


def reference(rows: Rows) -> tuple[Array, Array]:
    q, k, v = rows.inputs
    parts = (_head(q[run], k[head], v[head], last, rows.dtype) for run, head, last in _blocks(rows))
    exact, scale = zip(*parts, strict=True)
    return namespace(q).concat(exact), namespace(q).concat(scale)


def _probabilities(q: Array, k: Array, last: int) -> Array:
    scores = q @ k.T / math.sqrt(q.shape[1])
    hidden = counting(q, 0, len(k)) > counting(q, last, last + len(q))[:, None]
    scores = where(hidden, -math.inf, scores)
    p = exp(scores - namespace(q).max(scores, axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    return p


def _head(q: Array, k: Array, v: Array, last: int, dtype: str) -> tuple[Array, Array]:
    p, q = _probabilities(q, k, last), q / math.sqrt(q.shape[1])
    exact = p @ v
    # A score's error, and so its probability's relative error, is proportional to |q| . |k|.
    shaken = p * (abs(q) @ abs(k).T)
    # Tensor cores take the probabilities rounded to the dtype, which costs half an ulp of each.
    sums = 1 + growth(len(k)) / 2 + spacing_at_one(dtype) / 2 / (_EPSILONS * EPS)
    # Flash kernels round p / max(p). If that is subnormal, its error is half the subnormals'
    # spacing, but at most its own value.
    half_spacing = namespace(p).max(p, axis=1, keepdims=True) * stored_subnormal(dtype) / 2
    subnormal = namespace(p).minimum(p / (_EPSILONS * EPS), half_spacing)
    scale = (p * sums + shaken + subnormal) @ abs(v)
    scale += shaken.sum(axis=1, keepdims=True) * abs(exact)
    return exact, scale + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    q, k, v, dy = rows.inputs
    xp = namespace(q)
    totals = [(xp.zeros_like(x), xp.zeros_like(x)) for x in (q, k, v)]
    for run, head, last in _blocks(rows):
        p = _probabilities(q[run], k[head], last)
        parts = head_gradients(rows, p, q[run], k[head], v[head], dy[run])
        places: list[Any] = [run, head, head]
        for (exact, bound), (part, error), at in zip(totals, parts, places, strict=True):
            exact[at] += part
            bound[at] = xp.hypot(bound[at], error)
    return totals


def _aim(rows: Rows, row: int, key: Callable[[int], int]) -> None:
    """Make a query a multiple of one key, so that this key's score is about 24.

    `key` takes the index of the query's last visible key, and gives the index to use.
    """
    q, k, *_ = rows.inputs
    batch, head, last = locate(rows.shape, rows.index[row])
    q[row] = 24 / math.sqrt(q.shape[1]) * k[batch, head, min(key(last), k.shape[2] - 1)]


def at_an_edge(rows: Rows, row: int, pattern: int) -> None:
    _aim(rows, row, lambda last: hard.edge_column(last + 1, pattern))


def at_the_first_hidden_key(rows: Rows, row: int, pattern: int) -> None:
    _aim(rows, row, lambda last: last + 1)


def offset(rows: Rows, row: int, pattern: int) -> None:
    """Add 200 to every score of the row (pattern 0), or subtract 200 (pattern 1)."""
    q, k, *_ = rows.inputs
    batch, head, _ = locate(rows.shape, rows.index[row])
    k[batch, head, :, 0] = 16
    q[row, 0] = (12.5, -12.5)[pattern] * math.sqrt(q.shape[1])


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    _, heads, key_heads, queries, keys, _, _ = shape
    attend = torch.nn.functional.scaled_dot_product_attention
    grouped = heads != key_heads

    @cache
    def kept_mask(device: Any, kind: Any) -> Any:
        """A causal mask aligned with the last key. `is_causal` would align it with the first."""
        if device.type == "cuda":  # with this mask, sdpa can still use the flash kernel
            return importlib.import_module("torch.nn.attention.bias").causal_lower_right(
                queries, keys
            )
        return torch.full((queries, keys), -math.inf, dtype=kind).triu(keys - queries + 1)

    def attention(q: Any, k: Any, v: Any) -> Any:
        if queries in (1, keys):  # a lone query sees every key
            return attend(q, k, v, is_causal=queries > 1, enable_gqa=grouped)
        return attend(q, k, v, attn_mask=kept_mask(q.device, q.dtype), enable_gqa=grouped)

    return attention


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    attend, scale = mx.fast.scaled_dot_product_attention, shape[5] ** -0.5
    return lambda q, k, v: attend(q, k, v, scale=scale, mask="causal")


OPERATOR = Operator(
    name="attention",
    inputs=inputs,
    reference=derived(with_gradients(one_output(reference, epsilons=_EPSILONS), gradients)),
    outputs=lambda problem: [(*problem.inputs[0].shape[:-1], problem.dims[-1])],
    hard=(
        hard.scaled("large", 30, 300),
        hard.TINY,
        hard.ZERO,
        hard.by_row("offset", 2, offset),
        hard.by_row("edge", hard.EDGE_PATTERNS, at_an_edge),
        hard.by_row("masked", 8, at_the_first_hidden_key),
    ),
    forms={"torch": torch_form, "mlx": mlx_form},
    rows=shapes.along_the_last_axis,
    shared=("k", "v"),
    fit=fit,
    resize=with_few_heads,
    refine=with_flops,
)
