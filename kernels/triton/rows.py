"""Loads and stores of ragged rows, shared by the row kernels.

A row is cut into pieces. Each is a (lanes, k) block whose second axis lies within one thread, so
a kernel folds pieces along that axis for free and reduces across threads once. Pieces 0, 1, ...
are the tiles of the body. Piece EDGE holds a peeled row's head and tail, one element to a lane.
"""

import triton
import triton.language as tl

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
def _quarters(words):
    even, odd = tl.split(tl.reshape(words, (words.shape[0], 2, 2)))
    w0, w2 = tl.split(even)
    w1, w3 = tl.split(odd)
    return w0, w1, w2, w3


@triton.jit
def _widen(words, dtype: tl.constexpr):
    """Four 32-bit words to a lane, as the float32 values of the elements in them."""
    if dtype == tl.float32:
        return words.to(tl.float32, bitcast=True)
    elif dtype == tl.bfloat16:
        pairs = tl.join(words << 16, words >> 16 << 16).to(tl.float32, bitcast=True)
        return tl.reshape(pairs, (words.shape[0], 8))
    else:
        pairs = tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16)).to(dtype, bitcast=True)
        return tl.reshape(pairs, (words.shape[0], 8)).to(tl.float32)


@triton.jit
def pack(x, dtype: tl.constexpr):
    """A loaded tile in as few registers as it takes in its own type. Nothing is rounded."""
    if dtype == tl.float32:
        return x.to(tl.uint32, bitcast=True)
    else:
        halves = x.to(dtype).to(tl.uint16, bitcast=True).to(tl.uint32)
        low, high = tl.split(tl.reshape(halves, (x.shape[0], 4, 2)))
        return low | high << 16


@triton.jit
def unpack(words, dtype: tl.constexpr, never):
    """Undo `pack`. `never` is false, but known only after the reduction.

    Were the compiler to see that the `^` changes nothing, it would keep the float32 values from
    their first use, in twice the registers.
    """
    return _widen(words ^ never.to(tl.uint32), dtype)


@triton.jit
def _load_shifted(row, piece, plan: tl.constexpr, eviction: tl.constexpr):
    """A tile that is not aligned as the output is, from the two aligned vectors around each lane.

    That is two loads where element loads would be eight. The plan leaves a vector spare at the
    end of the body, so the second never passes the end of the row.
    """
    base, offset, head = row
    dtype: tl.constexpr = base.dtype.element_ty
    start = offset + head
    shift = (start & (plan.vector - 1)).to(tl.int32) * dtype.primitive_bitwidth
    words = base.to(tl.pointer_type(tl.uint32)) + start // plan.vector * 4
    lane = piece * plan.lanes + tl.arange(0, plan.lanes)[:, None]
    words += lane * 4 + tl.arange(0, 4)[None, :]
    wanted = lane < plan.body // plan.vector
    low = _quarters(tl.load(words, wanted, eviction_policy=eviction))
    high = _quarters(tl.load(words + 4, wanted, eviction_policy=eviction))

    # A barrel shifter: by 64 bits, by 32, and for the short types by 16.
    both = low + high
    by64 = ()
    for i in tl.static_range(6):
        by64 += (tl.where((shift & 64) != 0, both[i + 2], both[i]),)
    by32 = ()
    for i in tl.static_range(5):
        by32 += (tl.where((shift & 32) != 0, by64[i + 1], by64[i]),)
    w = ()
    for i in tl.static_range(4):
        if plan.vector == 8:
            pair = by32[i + 1].to(tl.uint64) << 32 | by32[i].to(tl.uint64)
            w += ((pair >> (shift & 16).to(tl.uint64)).to(tl.uint32),)
        else:
            w += (by32[i],)
    bits = tl.reshape(tl.join(tl.join(w[0], w[2]), tl.join(w[1], w[3])), (plan.lanes, 4))
    return _widen(bits, dtype)


@triton.jit
def load(
    row,
    piece,
    plan: tl.constexpr,
    fill: tl.constexpr = 0.0,
    eviction: tl.constexpr = None,
    end=None,
):
    """A piece of the input `row`, a (pointer, offset, head), in float32.

    Elements outside the row, or from the column `end` on, are `fill`.
    """
    head = row[2]
    mask = inside(piece, plan)
    if plan.peeled and not plan.in_step and not is_edge(piece):
        x = tl.where(mask, _load_shifted(row, piece, plan, eviction), fill)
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
def load_beside(row, piece, plan: tl.constexpr):
    """The same columns of a row with any alignment, such as weights. Undefined outside the row."""
    if plan.peeled and not is_edge(piece):
        return _load_shifted(row, piece, plan, plan.wkeep)
    else:
        return tl.load(
            _addresses(row, piece, plan), inside(piece, plan), eviction_policy=plan.wkeep
        ).to(tl.float32)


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
def locate(x, out, stride, plan: tl.constexpr):
    """This program's row of the input and of the output."""
    row = tl.program_id(0).to(tl.int64)
    head = head_of(row, plan)
    return (x, row * stride, head), (out, row * plan.width, head)
