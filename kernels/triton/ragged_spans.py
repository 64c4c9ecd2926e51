"""Loads and stores of a span: a row of a packed vector, or a part of a row, at any alignment.

A span's body is the aligned 16-byte vectors that lie wholly in it. Its head and its tail are what
is left before and after them. `lanes` threads share a span, and take its body in steps of
`plan.vectors` vectors each. A piece is a (threads, k) tensor of x and one of dy, in float32, whose
second axis lies within one thread.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from ragged_formulas import absorb, no_statistics, padding, result
from rows import LAST_READ
from words import widen

WARP = tl.constexpr(32)
TINY_ROW = tl.constexpr(16)  # a row of up to this many elements can go to one thread, unvectorized
_PREFETCH = tl.constexpr(
    "{ .reg .pred one; elect.sync _|one, -1;"
    " @one cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


class Plan(NamedTuple):
    """What a kernel is compiled for. It holds no sizes, so a new shape needs no compilation."""

    pass_: tl.constexpr
    run: tl.constexpr  # elements in a vector
    run_bits: tl.constexpr  # log2(run)
    vectors: tl.constexpr  # how many a thread holds of each input
    threads: tl.constexpr
    inputs: tl.constexpr  # 2 in a backward pass
    hopper: tl.constexpr  # the GPU is Hopper or later


class Tensors(NamedTuple):
    x: tl.tensor
    dy: tl.tensor  # in a forward pass it is x again, and the compiler drops its loads
    out: tl.tensor


class Span(NamedTuple):
    """The elements from `start` to `end`. With several spans a program, fields vary by thread."""

    start: tl.tensor
    end: tl.tensor
    head: tl.tensor  # elements before the body
    vectors: tl.tensor  # in the body
    lane: tl.tensor


@triton.jit
def span_of(start, end, threads: tl.constexpr, lanes: tl.constexpr, plan: tl.constexpr):
    head = tl.minimum(-start & (plan.run - 1), end - start)
    vectors = (end - start - head) >> plan.run_bits
    return Span(start, end, head, vectors, tl.arange(0, threads)[:, None] % lanes)


@triton.jit
def _place(first, further, left, k: tl.constexpr):
    """Where a piece lies: at `first + further`, in units of k elements, if `further < left`.

    The two terms stay apart so that the second becomes the instruction's own offset.
    """
    return first, tl.full((), further, tl.int32), tl.arange(0, k)[None, :], further < left


@triton.jit
def _addresses(base, first, further, within):
    return base + first * within.shape[1] + (further * within.shape[1] + within)


@triton.jit
def body_places(span, step, lanes: tl.constexpr, plan: tl.constexpr):
    skipped = step * (plan.vectors * lanes) + span.lane
    first = ((span.start + span.head) >> plan.run_bits) + skipped
    places = ()
    for i in tl.static_range(plan.vectors):
        places += (_place(first, i * lanes, span.vectors - skipped, plan.run),)
    return places


@triton.jit
def edge_places(span, lanes: tl.constexpr, plan: tl.constexpr):
    """Where the head and the tail lie. Half of the lanes take the head, and half the tail."""
    half: tl.constexpr = lanes // 2
    tail = span.start + span.head + span.vectors * plan.run
    first = tl.where(span.lane < half, span.start, tail) + span.lane % half
    left = tl.where(span.lane < half, span.head, span.end - tail) - span.lane % half
    places = ()
    for i in tl.static_range(0, plan.run - 1, half):
        places += (_place(first, i, left, 1),)
    return places


@triton.jit
def tiny_places(span):
    places = ()
    for i in tl.static_range(TINY_ROW):
        places += (_place(span.start, i, span.end - span.start, 1),)
    return places


@triton.constexpr_function
def _word_of(value, dtype):
    """32 bits in which each element is `value`, which is 0 or -inf."""
    infinities = {"fp32": 0xFF800000, "fp16": 0xFC00FC00, "bf16": 0xFF80FF80}
    return infinities[dtype.name] if value else 0


@triton.jit
def _fetch(base, place, other: tl.constexpr, eviction: tl.constexpr):
    first, further, within, wanted = place
    if within.shape[1] > 1:
        words = base.to(tl.pointer_type(tl.uint32))
        words = _addresses(words, first, further, tl.arange(0, 4)[None, :])
        fill = tl.full((), _word_of(other, base.dtype.element_ty), tl.uint32)
        return tl.load(words, wanted, fill, eviction_policy=eviction)
    else:
        return tl.load(_addresses(base, first, further, within), wanted, other)


@triton.jit
def fetch(tensors, places, plan: tl.constexpr, eviction: tl.constexpr = None):
    """Load pieces without converting them, so that nothing waits for the loads until `unpack`."""
    raw = ()
    for i in tl.static_range(len(places)):
        x = _fetch(tensors.x, places[i], padding(plan.pass_), eviction)
        raw += ((x, _fetch(tensors.dy, places[i], 0.0, eviction)),)
    return raw


@triton.jit
def unpack(tensors, raw):
    dtype: tl.constexpr = tensors.x.dtype.element_ty
    pieces = ()
    for i in tl.static_range(len(raw)):
        x, dy = raw[i]
        if x.dtype == tl.uint32:
            pieces += ((widen(x, dtype), widen(dy, dtype)),)
        else:
            pieces += ((x.to(tl.float32), dy.to(tl.float32)),)
    return pieces


@triton.jit
def load(tensors, places, plan: tl.constexpr, eviction: tl.constexpr = None):
    return unpack(tensors, fetch(tensors, places, plan, eviction))


@triton.jit
def store(tensors, places, pieces, factors, plan: tl.constexpr):
    for i in tl.static_range(len(places)):
        first, further, within, wanted = places[i]
        y = result(pieces[i], factors, plan.pass_)
        tl.store(
            _addresses(tensors.out, first, further, within), y, wanted, eviction_policy=LAST_READ
        )


@triton.jit
def prefetch_later_steps(tensors, span, lanes: tl.constexpr, plan: tl.constexpr):
    """Prefetch all but the body's first step into L2, so that the steps' latencies overlap."""
    if plan.hopper:
        step: tl.constexpr = lanes * plan.vectors
        if span.vectors > step:
            for i in tl.static_range(plan.inputs):
                address = tensors[i] + (span.start + span.head + step * plan.run)
                operands = [address, (span.vectors - step) * 16]
                tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", operands, tl.int32, False, 1)


@triton.jit
def last_step(span, lanes: tl.constexpr, plan: tl.constexpr):
    return tl.maximum(span.vectors - 1, 0) // (lanes * plan.vectors)


@triton.jit
def read_steps(tensors, span, steps, lanes: tl.constexpr, plan: tl.constexpr):
    """Each lane's statistics of the first `steps` steps of the body."""
    a, b = no_statistics(lanes, plan.pass_)
    for step in range(steps):
        pieces = load(tensors, body_places(span, step, lanes, plan), plan)
        a, b = absorb(a, b, pieces, 1, plan.pass_)
    return a, b


@triton.jit
def write_steps(tensors, span, steps, factors, lanes: tl.constexpr, plan: tl.constexpr):
    """Read the first `steps` steps again, and write their results.

    It runs backwards, since what was read last is likeliest to be in cache.
    """
    for step in range(steps):
        places = body_places(span, steps - 1 - step, lanes, plan)
        store(tensors, places, load(tensors, places, plan, LAST_READ), factors, plan)
