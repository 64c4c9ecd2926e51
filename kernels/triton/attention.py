"""softmax(q·kᵀ / sqrt(D)) · v, causal (the last query sees the last key), with grouped key heads.

The query heads that share a key head are stacked into one matrix, so they share its loads. A
program owns a block of that matrix's rows, and walks the keys with a running (max, sum): the
scores never reach memory. Where the blocks are too few to fill the GPU, as in decoding, the keys
are split among programs too, and a second launch merges their results.
"""

from contextlib import suppress

import gpus
import torch
import triton
import triton.language as tl
from arguments import check_leading, check_like, output, with_dense_rows
from attention_blocks import Blocks, Problem, choices, padded
from attention_splits import merge, new_partials, store_split
from exponentials import LOG2_E, LOWEST
from launches import launch
from triton.tools.tensor_descriptor import TensorDescriptor

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
WIDEST_HEAD = 256
_too_large: set[tuple[object, ...]] = set()


@triton.jit
def _dot(a, b, accumulator=None):
    if INTERPRETED:  # the interpreter would multiply bfloat16's bit patterns as integers
        return tl.dot(a.to(tl.float32), b.to(tl.float32), accumulator, input_precision="ieee")
    else:
        # A float32 is the exact sum of three bfloat16s, and six of their products keep its 24 bits.
        return tl.dot(a, b, accumulator, input_precision="bf16x6")


@triton.jit
def _round(p, dtype: tl.constexpr):
    if INTERPRETED and dtype == tl.bfloat16:  # the interpreter truncates, where a GPU rounds
        p = (p.to(tl.uint32, bitcast=True) + 0x8000).to(tl.float32, bitcast=True)
    return p.to(dtype)


@triton.jit
def _load(starts, wanted, WIDTH: tl.constexpr, OTHER: tl.constexpr):
    columns = tl.arange(0, padded(WIDTH, OTHER))[None, :]
    mask = columns < WIDTH
    if wanted is not None:
        mask &= wanted[:, None]
    return tl.load(starts[:, None] + columns, mask, 0.0)


@triton.jit
def _head(tensor, strides, batch, head):
    """Locate one head for `_load_keys`: (pointer, row stride), or (descriptor, batch, head).

    Without `strides`, `tensor` is a descriptor for the GPU's copy engine (TMA).
    """
    if strides is None:
        return tensor, batch.to(tl.int32), head.to(tl.int32)
    else:
        return tensor + batch * strides[0] + head * strides[1], strides[2]


@triton.jit
def _load_keys(head, start, present, KEYS: tl.constexpr, WIDTH: tl.constexpr, OTHER: tl.constexpr):
    if len(head) == 3:
        return head[0].load([head[1], head[2], start, 0]).reshape(KEYS, padded(WIDTH, OTHER))
    else:
        base, stride = head
        index = tl.arange(0, KEYS)
        starts = base + start.to(tl.int64) * stride + index.to(tl.int64) * stride
        return _load(starts, None if present is None else start + index < present, WIDTH, OTHER)


@triton.jit
def _attend(
    state, operands, start, present, last, KEYS: tl.constexpr, D: tl.constexpr, DV: tl.constexpr
):
    """Add a block of keys to `state`: each row's running maximum, sum and weighted sum of values.

    `present` is the number of keys, and `last` is the last key that each row sees. Both are None if
    every row sees the whole block.
    """
    q, keys, values = operands
    start = tl.cast(start, tl.int32)
    top, total, weighted = state
    scores = _dot(q, tl.trans(_load_keys(keys, start, present, KEYS, D, DV)))
    if last is not None:
        seen = start + tl.arange(0, KEYS)[None, :] <= last[:, None]
        scores = tl.where(seen, scores, float("-inf"))
    raised = tl.maximum(top, tl.max(scores, 1))
    p = tl.exp2((scores - raised[:, None]) * (LOG2_E * D**-0.5))
    decay = tl.exp2((top - raised) * (LOG2_E * D**-0.5))
    v = _load_keys(values, start, present, KEYS, DV, D)
    weighted = _dot(_round(p, v.dtype), v, weighted * decay[:, None])
    return raised, total * decay + tl.sum(p, 1), weighted


@triton.jit
def _choose_block(program, matrices, blocks, together):
    """The matrix and the block of rows that a program takes.

    Matrices are taken `together` at a time. Their last blocks see the most keys, so start first.
    """
    first = program // (together * blocks) * together
    size, place = tl.minimum(together, matrices - first), program - first * blocks
    return first + place % size, blocks - 1 - place // size


@triton.jit(do_not_specialize=["matrices", "together", "splits"])
def attention_kernel(
    q_ptr,
    k,
    v,
    out_ptr,
    partials_ptr,
    q_strides,
    k_strides,
    v_strides,
    query_count,
    key_count,
    matrices,
    together,
    splits,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
):
    program, split = tl.program_id(0) // splits, tl.program_id(0) % splits
    matrix, block = _choose_block(program, matrices, tl.cdiv(query_count * GROUP, ROWS), together)
    batch, key_head = (matrix // KEY_HEADS).to(tl.int64), (matrix % KEY_HEADS).to(tl.int64)
    rows = block * ROWS + tl.arange(0, ROWS)
    query, head = (rows // GROUP).to(tl.int64), key_head * GROUP + rows % GROUP
    q_starts = q_ptr + batch * q_strides[0] + head * q_strides[1] + query * q_strides[2]
    operands = (
        _load(q_starts, query < query_count, D, DV),
        _head(k, k_strides, batch, key_head),
        _head(v, v_strides, batch, key_head),
    )

    lead = key_count - query_count
    seen_by_all = (block * ROWS // GROUP + lead + 1) // KEYS * KEYS
    seen_by_any = tl.minimum((block * ROWS + ROWS - 1) // GROUP + lead + 1, key_count)
    begin, end = 0, seen_by_any
    if partials_ptr is not None:
        steps = tl.cdiv(seen_by_any, KEYS).to(tl.int64)
        begin = (steps * split // splits * KEYS).to(tl.int32)
        end = (steps * (split + 1) // splits * KEYS).to(tl.int32)
    state = (
        tl.full((ROWS,), LOWEST, tl.float32),
        tl.zeros((ROWS,), tl.float32),
        tl.zeros((ROWS, padded(DV, D)), tl.float32),
    )
    for start in range(begin, tl.minimum(seen_by_all, end), KEYS):
        state = _attend(state, operands, start, None, None, KEYS, D, DV)
    for start in tl.range(tl.maximum(seen_by_all, begin), end, KEYS, num_stages=1):
        state = _attend(state, operands, start, key_count, rows // GROUP + lead, KEYS, D, DV)

    out_rows = (batch * (KEY_HEADS * GROUP) + head) * query_count + query
    if partials_ptr is None:
        _, total, weighted = state
        columns = tl.arange(0, padded(DV, D))[None, :]
        wanted = (query[:, None] < query_count) & (columns < DV)
        targets = out_ptr + out_rows[:, None] * DV + columns
        tl.store(targets, weighted * (1.0 / total)[:, None], wanted)
    else:
        store_split(partials_ptr, out_rows * splits + split, query < query_count, state, D, DV)


def _is_describable(tensor: torch.Tensor) -> bool:
    steps = [stride * tensor.itemsize for stride in tensor.stride()[:3]]
    return all(steps) and not any(size % 16 for size in (tensor.data_ptr(), *steps))


def _launch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    problem: Problem,
    blocks: Blocks,
) -> None:
    matrices, rows, keys, d, dv, *_ = problem
    partials = new_partials(problem, blocks.splits, q) if blocks.splits > 1 else None
    programs = matrices * -(-rows // blocks.rows) * blocks.splits
    sizes = (q.shape[2], keys, matrices, blocks.together, blocks.splits)
    sizes += (k.shape[1], q.shape[1] // k.shape[1], d, dv, blocks.rows, blocks.keys)
    options = {"num_warps": blocks.warps, "num_stages": blocks.stages}
    if blocks.described and _is_describable(k) and _is_describable(v):
        k = TensorDescriptor.from_tensor(k, [1, 1, blocks.keys, padded(d, dv)])
        v = TensorDescriptor.from_tensor(v, [1, 1, blocks.keys, padded(dv, d)])
        strides = (q.stride()[:3], None, None)
        attention_kernel[(programs,)](q, k, v, out, partials, *strides, *sizes, **options)
    else:
        strides = (q.stride()[:3], k.stride()[:3], v.stride()[:3])
        launch(attention_kernel, programs, (q, k, v, out, partials), strides + sizes, **options)
    if partials is not None:
        merge(problem, partials, out)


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
    if not out.numel():
        return out
    gpu = gpus.describe(q.get_device())
    rows = heads // key_heads * queries
    problem = Problem(batch * key_heads, rows, keys, d, dv, q.itemsize, gpu)
    # Only the compiler knows how much shared memory a choice takes.
    for blocks in choices(problem):
        if (
            choice := (blocks.rows, blocks.keys, blocks.stages, d, dv, q.dtype, gpu)
        ) not in _too_large:
            with suppress(triton.OutOfResources):
                _launch(q, k, v, out, problem, blocks)
                return out
            _too_large.add(choice)
    raise NotImplementedError(f"no block of heads of {d} and {dv} fits this GPU's shared memory")
