"""Loads and stores of rows of any width and alignment, shared by the row kernels.

A row is shared among `plan.lanes` lanes, and a program has `plan.block` of them: so it takes
several rows, one row, or one part of a row. The row is cut into pieces. Each is a (block, k) tensor
whose second axis lies within one thread, so a kernel folds pieces along that axis for free and
reduces across threads once. Pieces 0, 1, ... are the tiles of the body. A peeled row has an
unaligned head and tail around a body of aligned 16-byte vectors, and piece EDGE holds both. A plan
is exact if it is compiled for one width.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from words import shift, widen

EDGE = tl.constexpr(-1)
# The eviction policy for data that will not be read again, so it makes room for data that will.
LAST_READ = tl.constexpr("evict_first")


class Row(NamedTuple):
    """A row of a tensor. With several rows a program, all but `base` and `width` vary by lane."""

    base: tl.tensor
    offset: tl.tensor
    index: tl.tensor
    head: tl.tensor  # how many elements come before the body
    live: tl.tensor  # false past the last row
    width: tl.tensor  # a constant, if the plan is exact


@triton.constexpr_function
def is_edge(piece):
    # A tile's number may be known only at run time, but the edge's is always a constant.
    return isinstance(piece, int) and piece < 0


@triton.constexpr_function
def _is_whole(piece, tile, body, exact):
    return exact and isinstance(piece, int) and 0 < (piece + 1) * tile <= body


@triton.jit
def row_at(out_ptr, index, live, plan: tl.constexpr, width=None):
    """A row of the output, which is contiguous and decides where the body starts.

    Only a plan that is not exact needs the `width`.
    """
    if plan.exact:
        width = tl.full((), plan.width, tl.int32)
    if plan.peeled:
        head = (-index * width & (plan.boundary - 1)).to(tl.int32)
    elif plan.vectorized or plan.grain > 1:
        head = tl.full((), 0, tl.int32)
    else:
        # Zero, but not to the compiler: it would lay aligned weights out for vectors that the
        # mask forbids, and move the whole row through shared memory to match them.
        head = (index < 0).to(tl.int32)
    return Row(out_ptr, index * width, index, head, live, width)


@triton.jit
def _body(row, plan: tl.constexpr):
    """The number of elements in the row's body, by the same formula as in `plans.plan_rows`."""
    if plan.exact:
        return plan.body
    elif plan.peeled:
        spare: tl.constexpr = plan.boundary - 1 + plan.run
        return tl.maximum(row.width - spare, 0) >> plan.vector_bits << plan.vector_bits
    else:
        return row.width


@triton.jit
def rank_of(plan: tl.constexpr):
    """Which of its program's rows each lane works on."""
    return tl.arange(0, plan.block)[:, None] // plan.lanes


@triton.jit
def choose_rows(group, count, plan: tl.constexpr):
    """The indices of a group of `plan.rows` rows, and whether each is among the first `count`."""
    if plan.rows == 1:
        return group.to(tl.int64), True
    else:
        index = group.to(tl.int64) * plan.rows + rank_of(plan)
        return index, index < count


@triton.jit
def locate(out_ptr, count, plan: tl.constexpr, width=None):
    """This program's rows of the output, which has `count` of them."""
    index, live = choose_rows(tl.program_id(0) // plan.parts, count, plan)
    return row_at(out_ptr, index, live, plan, width)


@triton.jit
def beside(row, base, stride):
    """The same row of another tensor. Weights have a stride of 0."""
    return Row(base, row.index * stride, row.index, row.head, row.live, row.width)


@triton.jit
def part_of(plan: tl.constexpr):
    return tl.program_id(0) % plan.parts


@triton.jit
def _lanes(plan: tl.constexpr):
    return tl.arange(0, plan.block)[:, None] % plan.lanes


@triton.jit
def _places(piece, plan: tl.constexpr):
    """Where a piece's elements lie in the edge or the body: a lane's start, and steps from it.

    Neighbouring lanes touch neighbouring memory, and a part takes one stretch of every tile.
    """
    lanes: tl.constexpr = plan.lanes // plan.parts
    if is_edge(piece):
        start = part_of(plan) * (lanes * plan.edge_run) + _lanes(plan)  # the first part has it all
        return start, tl.arange(0, plan.edge_run)[None, :] * lanes
    else:
        start, elements = part_of(plan) * (lanes * plan.run), tl.arange(0, plan.run)[None, :]
        if plan.vectorized or plan.grain > 1:
            return start + _lanes(plan) * plan.run, piece * plan.tile + elements
        else:
            return start + _lanes(plan), piece * plan.tile + elements * lanes


@triton.jit
def _positions(piece, plan: tl.constexpr):
    start, steps = _places(piece, plan)
    return start + steps


@triton.jit
def past(column, row, piece, plan: tl.constexpr):
    """How far each element lies past a column: negative for those before it."""
    start, steps = _places(piece, plan)
    if is_edge(piece):
        position = start + steps
        return tl.where(position < row.head, position, position + _body(row, plan)) - column
    else:
        return steps - (column - row.head - start)


@triton.jit
def inside(row, piece, plan: tl.constexpr):
    """Which of a piece's elements belong to the row."""
    if is_edge(piece):
        return _positions(piece, plan) < row.width - _body(row, plan)
    elif _is_whole(piece, plan.tile, plan.body, plan.exact):
        return tl.full((plan.block, plan.run), True, tl.int1)
    else:
        return _positions(piece, plan) < _body(row, plan)


@triton.jit
def part_size(row, part, plan: tl.constexpr):
    """How many of the row's elements a part holds."""
    stretch: tl.constexpr = plan.tile // plan.parts
    body = _body(row, plan)
    of_last_tile = tl.minimum(tl.maximum(body % plan.tile - part * stretch, 0), stretch)
    of_edge = tl.where(part == 0, row.width - body, 0)
    return (body // plan.tile * stretch + of_last_tile + of_edge).to(tl.float32)


@triton.jit
def _addresses(row, piece, plan: tl.constexpr):
    if is_edge(piece):
        return row.base + row.offset + past(0, row, piece, plan)
    elif plan.vectorized or plan.grain > 1:
        # The rounding changes nothing, but proves the alignment to the compiler.
        start = (row.offset + row.head) >> plan.vector_bits << plan.vector_bits
        return row.base + start + _positions(piece, plan)
    else:
        return row.base + (row.offset + row.head) + _positions(piece, plan)


@triton.jit
def fetch(
    row, piece, plan: tl.constexpr, shifted: tl.constexpr, eviction: tl.constexpr = None, end=None
):
    """Load a piece unconverted, with zeros outside the row. Columns from `end` on may be anything.

    A vectorized tile is four 32-bit words to a lane. Pass `shifted` if the row may be aligned
    differently from the output: each lane then loads the two aligned vectors around its own and
    shifts them, in two loads and not eight. The plan leaves room in the row for the second vector.
    """
    if plan.vectorized and not is_edge(piece):
        start = row.offset + row.head
        vectors = piece * plan.lanes + part_of(plan) * plan.block + _lanes(plan)
        addresses = row.base.to(tl.pointer_type(tl.uint32)) + (start >> plan.vector_bits) * 4
        addresses += vectors * 4 + tl.arange(0, 4)[None, :]
        wanted = row.live
        if not _is_whole(piece, plan.tile, plan.body, plan.exact):
            wanted &= vectors < _body(row, plan) // plan.run
        if end is not None:
            wanted &= vectors * plan.run < end - row.head
        raw = tl.load(addresses, wanted, 0, eviction_policy=eviction)
        if shifted and plan.peeled:
            following = tl.load(addresses + 4, wanted, 0, eviction_policy=eviction)
            raw = shift(raw, following, (start & (plan.run - 1)).to(tl.int32), plan.run)
    else:
        wanted = inside(row, piece, plan) & row.live
        if end is not None:
            wanted &= past(end, row, piece, plan) < 0
        raw = tl.load(_addresses(row, piece, plan), wanted, 0.0, eviction_policy=eviction)
    return raw


@triton.jit
def unpack(raw, row, piece, plan: tl.constexpr, fill: tl.constexpr = 0.0, after=None, end=None):
    """What `fetch` gave, in float32. Outside the row, and from the column `end` on, it is `fill`.

    A later pass gives a result of the pass before as `after`. The compiler then converts the piece
    again, and does not keep the float32 copy in registers: see `words.widen`.
    """
    if raw.dtype != tl.uint32:
        x = raw.to(tl.float32)
    elif plan.packed:
        x = widen(raw, row.base.dtype.element_ty, after)
    else:
        x = widen(raw, row.base.dtype.element_ty)
    if fill != 0.0:
        x = tl.where(inside(row, piece, plan), x, fill)
    if end is not None:
        x = tl.where(past(end, row, piece, plan) < 0, x, fill)
    return x


@triton.jit
def load(
    row,
    piece,
    plan: tl.constexpr,
    fill: tl.constexpr = 0.0,
    eviction: tl.constexpr = None,
    end=None,
):
    """Load a piece of the input in float32, for a single use."""
    raw = fetch(row, piece, plan, not plan.in_step, eviction, end)
    return unpack(raw, row, piece, plan, fill, None, end)


@triton.jit
def load_beside(row, piece, plan: tl.constexpr):
    """Load a piece in float32, from a row that may be aligned differently from the output."""
    return unpack(fetch(row, piece, plan, True), row, piece, plan)


@triton.jit
def hold(row, plan: tl.constexpr):
    """Fetch every piece of the input, with all their loads in flight at once."""
    pieces = ()
    for piece in tl.static_range(plan.first, plan.tiles):
        pieces += (fetch(row, piece, plan, not plan.in_step),)
    return pieces


@triton.jit
def hold_weights(pieces, row, stop: tl.constexpr, plan: tl.constexpr):
    """Extend `pieces` by fetching the weights' further pieces, up to but excluding piece `stop`.

    The compiler moves no load ahead of a store, so a kernel fetches its weights some pieces early.
    """
    for piece in tl.static_range(plan.first + len(pieces), min(stop, plan.tiles)):
        pieces += (fetch(row, piece, plan, True),)
    return pieces


@triton.jit
def held(pieces, row, piece, plan: tl.constexpr, after=None):
    """One of the pieces that `hold` or `hold_weights` gave, in float32."""
    return unpack(pieces[piece - plan.first], row, piece, plan, 0.0, after)


@triton.jit
def store(row, piece, plan: tl.constexpr, y):
    if not plan.publishes:
        wanted = inside(row, piece, plan) & row.live
        tl.store(
            _addresses(row, piece, plan),
            y,
            wanted,
            eviction_policy=LAST_READ if plan.looped else None,
        )


@triton.jit
def store_scalar(base, row, plan: tl.constexpr, y):
    """Store y as the row's element of an output that has one for each row."""
    if not plan.publishes:
        if plan.rows == 1:
            tl.store(base + row.index, y, part_of(plan) == 0)
        else:
            tl.store(base + row.index, y, row.live & (_lanes(plan) == 0))
