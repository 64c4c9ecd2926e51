"""Loads and stores of ragged rows, shared by the row kernels.

A row is cut into pieces. Each is a (lanes, k) block whose second axis lies within one thread, so
a kernel folds pieces along that axis for free and reduces across threads once. Pieces 0, 1, ...
are the tiles of the body. Piece EDGE holds a peeled row's head and tail, one element to a lane.
Kernels pass a row around as (pointer, the row's offset from it, the length of its head).
"""

import triton
import triton.language as tl
from words import shift, widen

EDGE = tl.constexpr(-1)
# What will not be read again leaves the caches first, and makes room for what will.
LAST_READ = tl.constexpr("evict_first")


@triton.constexpr_function
def is_edge(piece):
    # A tile's number may be known only at run time, but the edge's is always a constant.
    return isinstance(piece, int) and piece < 0


@triton.jit
def head_of(row, plan: tl.constexpr):
    """How many elements of the output's row come before its body."""
    if plan.peeled:
        return (-row * plan.width & (plan.boundary - 1)).to(tl.int32)
    elif plan.vectorized:
        return tl.full((), 0, tl.int32)
    else:
        # Zero, but not to the compiler: it would lay aligned weights out for vectors that the
        # mask forbids, and move the whole row through shared memory to match them.
        return (row < 0).to(tl.int32)


@triton.jit
def _positions(piece, plan: tl.constexpr):
    """Where a tile's elements lie in the body. Neighbouring lanes touch neighbouring memory."""
    lane = tl.arange(0, plan.lanes)[:, None]
    element = tl.arange(0, plan.vector)[None, :]
    if plan.vectorized:
        return piece * plan.tile + lane * plan.vector + element
    else:
        return piece * plan.tile + element * plan.lanes + lane


@triton.jit
def columns(head, piece, plan: tl.constexpr):
    if is_edge(piece):
        lane = tl.arange(0, plan.lanes)[:, None]
        return tl.where(lane < head, lane, lane + plan.body)
    else:
        return head + _positions(piece, plan)


@triton.jit
def inside(piece, plan: tl.constexpr):
    """Which of a piece's elements belong to the row."""
    if is_edge(piece):
        return tl.arange(0, plan.lanes)[:, None] < plan.width - plan.body
    else:
        return _positions(piece, plan) < plan.body


@triton.jit
def lane_counts(plan: tl.constexpr):
    """How many of the row's elements each lane holds, over all the pieces."""
    lane = tl.arange(0, plan.lanes)
    run: tl.constexpr = plan.vector if plan.vectorized else 1
    in_body = (plan.body // run + plan.lanes - 1 - lane) // plan.lanes * run
    return (in_body + (lane < plan.width - plan.body)).to(tl.float32)


@triton.jit
def _addresses(row, piece, plan: tl.constexpr):
    base, offset, head = row
    if is_edge(piece):
        return base + offset + columns(head, piece, plan)
    elif plan.vectorized:
        # The rounding changes nothing, but proves the alignment to the compiler.
        return base + (offset + head) // plan.vector * plan.vector + _positions(piece, plan)
    else:
        return base + (offset + head) + _positions(piece, plan)


@triton.jit
def _packed(row, tile, plan: tl.constexpr, shifted: tl.constexpr, eviction: tl.constexpr):
    """A tile of a vectorized plan, as four 32-bit words to a lane. Undefined outside the row.

    One that is not aligned as the output is comes from the two aligned vectors around each lane:
    two loads, not eight. The plan leaves room for the second before the end of the row.
    """
    base, offset, head = row
    start = offset + head
    lane = tile * plan.lanes + tl.arange(0, plan.lanes)[:, None]
    addresses = base.to(tl.pointer_type(tl.uint32)) + start // plan.vector * 4
    addresses += lane * 4 + tl.arange(0, 4)[None, :]
    wanted = lane < plan.body // plan.vector
    words = tl.load(addresses, wanted, eviction_policy=eviction)
    if shifted:
        following = tl.load(addresses + 4, wanted, eviction_policy=eviction)
        words = shift(words, following, (start & (plan.vector - 1)).to(tl.int32), plan.vector)
    return words


@triton.jit
def load_packed(row, tile, plan: tl.constexpr):
    """A tile of the input in its own type, to be kept in as few registers as it can take."""
    return _packed(row, tile, plan, not plan.in_step, LAST_READ)


@triton.jit
def unpack(words, row, tile, plan: tl.constexpr, fill: tl.constexpr = 0.0, never=None):
    """What `load` would give. A second use passes `never`: false, but known only at run time.

    Without it the compiler keeps the float32 values of the first use, in twice the registers.
    """
    if never is not None:
        words ^= tl.where(never, -1, 0).to(tl.uint32)
    return tl.where(inside(tile, plan), widen(words, row[0].dtype.element_ty), fill)


@triton.jit
def load(
    row,
    piece,
    plan: tl.constexpr,
    fill: tl.constexpr = 0.0,
    eviction: tl.constexpr = None,
    end=None,
):
    """A piece of the input `row` in float32.

    Elements outside the row, or from the column `end` on, are `fill`.
    """
    head = row[2]
    mask = inside(piece, plan)
    if plan.peeled and not plan.in_step and not is_edge(piece):
        x = unpack(_packed(row, piece, plan, True, eviction), row, piece, plan, fill)
    else:
        if end is not None:
            if plan.vectorized and not is_edge(piece):
                mask &= _positions(piece, plan) < tl.cdiv(end - head, plan.vector) * plan.vector
            else:
                mask &= columns(head, piece, plan) < end
        x = tl.load(_addresses(row, piece, plan), mask, fill, eviction_policy=eviction)
    x = x.to(tl.float32)
    if end is not None:
        x = tl.where(columns(head, piece, plan) < end, x, fill)
    return x


@triton.jit
def load_beside(row, piece, plan: tl.constexpr, eviction: tl.constexpr = None):
    """The same columns of a row with any alignment. Undefined outside the row."""
    if plan.peeled and not is_edge(piece):
        return widen(_packed(row, piece, plan, True, eviction), row[0].dtype.element_ty)
    else:
        addresses = _addresses(row, piece, plan)
        return tl.load(addresses, inside(piece, plan), eviction_policy=eviction).to(tl.float32)


@triton.jit
def load_weights(row, piece, plan: tl.constexpr):
    """Every row reads them, so they leave the caches last."""
    return load_beside(row, piece, plan, "evict_last")


@triton.jit
def load_first(row, tiles: tl.constexpr, plan: tl.constexpr, fill: tl.constexpr = 0.0):
    """The edge and so many tiles, with all their loads in flight at once."""
    pieces = ()
    for piece in tl.static_range(plan.first, tiles):
        pieces += (load(row, piece, plan, fill, LAST_READ),)
    return pieces


@triton.jit
def store(row, piece, plan: tl.constexpr, y):
    tl.store(_addresses(row, piece, plan), y, inside(piece, plan), eviction_policy="evict_first")


@triton.jit
def locate(x, out, stride, plan: tl.constexpr, index=None):
    """A row of the input and of the output: by default, the one with this program's number."""
    row = (tl.program_id(0) if index is None else index).to(tl.int64)
    head = head_of(row, plan)
    return (x, row * stride, head), (out, row * plan.width, head)
