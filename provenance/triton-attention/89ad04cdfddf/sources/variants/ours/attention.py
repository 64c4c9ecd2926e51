"""softmax(q·kᵀ / sqrt(D)) · v, causal from the last key, with grouped key heads.

A program owns a block of one head's queries. It walks the keys with a running (max, sum), so the
scores never reach memory.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from arguments import check_leading, check_like, output, with_dense_rows
from launches import launch

LOG2_E = tl.constexpr(1.4426950408889634)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
WIDEST_HEAD = 256


@triton.jit
def _dot(a, b, accumulator=None):
    if INTERPRETED:  # the interpreter would multiply bfloat16's bit patterns as integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, accumulator, input_precision="ieee")


@triton.jit
def _round(p, dtype: tl.constexpr):
    if INTERPRETED and dtype == tl.bfloat16:  # the interpreter truncates, where a GPU rounds
        p = (p.to(tl.uint32, bitcast=True) + 0x8000).to(tl.float32, bitcast=True)
    return p.to(dtype)


@triton.constexpr_function
def _padded(width):
    return max(16, triton.next_power_of_2(width))


@triton.jit
def _load(matrix, rows, present, WIDTH: tl.constexpr):
    base, stride = matrix
    columns = tl.arange(0, _padded(WIDTH))[None, :]
    mask = columns < WIDTH
    if present is not None:
        mask &= rows[:, None] < present
    return tl.load(base + rows[:, None].to(tl.int64) * stride + columns, mask, 0.0)


@triton.jit
def _attend(state, q, keys, values, index, present, last, D: tl.constexpr, DV: tl.constexpr):
    """Add the keys at `index`. `present` and `last` are None if every query sees them all."""
    top, total, weighted = state
    scores = _dot(q, tl.trans(_load(keys, index, present, D)))
    if last is not None:
        scores = tl.where(index[None, :] <= last[:, None], scores, float("-inf"))
    raised = tl.maximum(top, tl.max(scores, 1))
    p = tl.exp2((scores - raised[:, None]) * (LOG2_E * D**-0.5))
    decay = tl.exp2((top - raised) * (LOG2_E * D**-0.5))
    v = _load(values, index, present, DV)
    weighted = _dot(_round(p, v.dtype), v, weighted * decay[:, None])
    return raised, total * decay + tl.sum(p, 1), weighted


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    q_strides,
    k_strides,
    v_strides,
    query_count,
    key_count,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
):
    blocks = tl.cdiv(query_count, QUERIES)
    matrix = (tl.program_id(0) // blocks).to(tl.int64)
    batch, head = matrix // HEADS, matrix % HEADS
    # The last queries see the most keys, so they start first.
    first = (blocks - 1 - tl.program_id(0) % blocks) * QUERIES
    rows = first + tl.arange(0, QUERIES)
    queries = (q_ptr + batch * q_strides[0] + head * q_strides[1], q_strides[2])
    keys = (k_ptr + batch * k_strides[0] + head // GROUP * k_strides[1], k_strides[2])
    values = (v_ptr + batch * v_strides[0] + head // GROUP * v_strides[1], v_strides[2])
    q = _load(queries, rows, query_count, D)

    state = (
        tl.full((QUERIES,), float("-inf"), tl.float32),
        tl.zeros((QUERIES,), tl.float32),
        tl.zeros((QUERIES, _padded(DV)), tl.float32),
    )
    lead = key_count - query_count
    seen_by_all = (first + lead + 1) // KEYS * KEYS
    seen_by_any = tl.minimum(first + lead + QUERIES, key_count)
    for start in range(0, seen_by_all, KEYS):
        state = _attend(state, q, keys, values, start + tl.arange(0, KEYS), None, None, D, DV)
    for start in range(seen_by_all, seen_by_any, KEYS):
        index = start + tl.arange(0, KEYS)
        state = _attend(state, q, keys, values, index, key_count, rows + lead, D, DV)

    _, total, weighted = state
    columns = tl.arange(0, _padded(DV))[None, :]
    targets = out_ptr + (matrix * query_count + rows[:, None]) * DV + columns
    tl.store(targets, weighted / total[:, None], (rows[:, None] < query_count) & (columns < DV))


@cache
def _blocks(few: bool, keys: int, widest: int, itemsize: int) -> tuple[int, int, int]:
    """Queries and keys in a block, and pipeline stages. A block of keys takes at most 16 KiB."""
    width = max(16, triton.next_power_of_2(widest))
    key_block = max(16, min(128, 16384 // (width * itemsize), triton.next_power_of_2(keys)))
    # Hopper's matrix units take 64 rows at once, but have no exact float32 product.
    if few or itemsize == 4:
        return 16, key_block, 1 if keys <= key_block else 2
    return 64, key_block, 3


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_leading(name, tensor, 4)
    batch, heads, queries, d = q.shape
    _, key_heads, keys, dv = v.shape
    check_like("k", k, (batch, key_heads, keys, d), q)
    check_like("v", v, (batch, key_heads, keys, dv), q)
    if not key_heads or heads % key_heads:
        raise ValueError(f"the {key_heads} key heads must divide the {heads} query heads")
    if queries > keys:
        raise ValueError(f"with {queries} queries and {keys} keys, the first query sees no key")
    if not d:
        raise ValueError("q and k must have at least one column")
    if max(d, dv) > WIDEST_HEAD:
        raise NotImplementedError(f"a head wider than {WIDEST_HEAD} does not fit in registers")
    q, k, v = with_dense_rows(q), with_dense_rows(k), with_dense_rows(v)
    out = output(out, (batch, heads, queries, dv), q)
    few = queries <= 16 or batch * heads * queries <= 1024  # too few to fill blocks of 64
    query_block, key_block, stages = _blocks(few, min(keys, 256), max(d, dv), q.itemsize)
    programs = batch * heads * -(-queries // query_block) if dv else 0
    sizes = (q.stride()[:3], k.stride()[:3], v.stride()[:3], queries, keys)
    constants = (heads, heads // key_heads, d, dv, query_block, key_block)
    launch(attention_kernel, programs, (q, k, v, out), sizes + constants, num_stages=stages)
    return out
