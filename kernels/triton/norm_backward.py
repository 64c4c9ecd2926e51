"""The gradients of rmsnorm and layernorm. With z the normalized row and g = dy · w:

    dx = (g − mean(g) − z · mean(g · z)) · scale        dw = Σ dy · z        db = Σ dy

where rmsnorm has no mean(g) and no db. The row's statistics are recomputed, with no extra loads.

Programs are persistent, and loop over the rows. Each keeps its share of dw and db in registers, and
a second launch adds the shares in a fixed order. A row's head is its elements before the first
aligned vector. The rows that a lane takes all have heads of one length, so it sees the same columns
in each.
"""

import torch
import triton
import triton.language as tl
from arguments import allocator, check_eps, check_leading, check_like, rows_of
from column_sums import prepare_column_sums
from gpus import Gpu
from launches import Prepared, prepare_rows
from moments import deviation, lane_total, load_ends, merge, origin_of, part_mean
from plans import Plan, describe_rows, plan_rows
from reductions import from_parts, lane_sum, meet, part_sums
from rows import Row, beside, choose_rows, held, hold, hold_weights, rank_of, row_at, store
from schedules import accumulating
from torch import Tensor


@triton.jit
def _later(first, base, rows, count, plan: tl.constexpr):
    """The row `rows` after `first`, in the tensor `base`. Only the scalar base address moves."""
    elements = rows * first.width
    if plan.vectorized:  # the rounding changes nothing, but proves the alignment to the compiler
        elements = elements >> plan.vector_bits << plan.vector_bits
    live = first.index < count - rows
    return Row(base + elements, first.offset, first.index + rows, first.head, live, first.width)


@triton.jit
def _statistics(row, meeting, turn, eps, plan: tl.constexpr, CENTRED: tl.constexpr):
    """The mean, the scale, mean(g) and mean(g · z)."""
    target, xs, ends, dys, ws = row
    zeros = tl.zeros((plan.block, 1), tl.float32)
    mean, g_sum = 0.0, 0.0
    if CENTRED:
        origin, lane_xs, lane_gs = origin_of(ends), zeros, zeros
        for piece in tl.static_range(plan.first, plan.tiles):
            lane_xs += lane_total(xs, target, piece, plan, origin)
            lane_gs += lane_sum(held(dys, target, piece, plan) * held(ws, target, piece, plan))
        x_sum, g_sum = part_sums(lane_xs, lane_gs, plan)
        mean = part_mean(target, origin, x_sum, plan)
    lane_squares, lane_products = zeros, zeros
    for piece in tl.static_range(plan.first, plan.tiles):
        x = deviation(xs, target, piece, plan, mean) if CENTRED else held(xs, target, piece, plan)
        dy = held(dys, target, piece, plan, mean if CENTRED else None)
        lane_squares += lane_sum(x * x)
        lane_products += lane_sum(dy * held(ws, target, piece, plan) * x)
    squares, products = part_sums(lane_squares, lane_products, plan)
    if plan.parts > 1:
        if CENTRED:
            parts = from_parts(meeting, (mean, squares, products, g_sum), target, plan, turn)
            mean, squares = merge(target, origin, parts[0], parts[1], plan)
            products, g_sum = tl.sum(parts[2] + (parts[0] - mean) * parts[3]), tl.sum(parts[3])
        else:
            parts = from_parts(meeting, (squares, products), target, plan, turn)
            squares, products = tl.sum(parts[0]), tl.sum(parts[1])
    scale = tl.where(target.live, tl.rsqrt(squares / target.width + eps), 0.0)
    return mean, scale, g_sum / target.width, products / target.width * scale


@triton.jit
def _store_share(base, group, count, width, sums, plan: tl.constexpr):
    """Store the program's share of dw or db: the sum of its rows, for each length of head."""
    kinds: tl.constexpr = min(plan.rows, plan.period)
    rank = 0 if plan.rows == 1 else rank_of(plan)
    live = (rank < kinds) & (group * plan.rows + rank < count)
    row = row_at(base, group * kinds + rank, live, plan, width)
    for piece in tl.static_range(plan.first, plan.tiles):
        share = sums[piece - plan.first]
        if plan.rows > kinds:
            alike = tl.reshape(share, (plan.rows // kinds, kinds * plan.lanes, share.shape[1]))
            total = tl.broadcast_to(tl.sum(alike, 0, keep_dims=True), alike.shape)
            share = tl.reshape(total, share.shape)
        store(row, piece, plan, share)


@triton.jit(do_not_specialize=["count", "width"])
def norm_backward_kernel(
    dy_ptr,
    x_ptr,
    w_ptr,
    dx_ptr,
    dw_ptr,
    db_ptr,
    partials_ptr,
    count,
    width,
    eps,
    plan: tl.constexpr,
):
    CENTRED: tl.constexpr = db_ptr is not None
    group = (tl.program_id(0) // plan.parts).to(tl.int64)
    groups = tl.num_programs(0) // plan.parts
    index, _ = choose_rows(group, count, plan)
    first = row_at(dx_ptr, index, index < count, plan, width)
    source = _later(first, x_ptr, 0, count, plan)
    xs, ends = hold(source, plan), load_ends(source)
    dys = hold(_later(first, dy_ptr, 0, count, plan), plan)
    ws = hold_weights((), beside(first, w_ptr, 0), plan.tiles, plan)
    meeting = meet(partials_ptr, plan)
    dws = ()
    for piece in tl.static_range(plan.first, plan.tiles):
        dws += (tl.zeros_like(held(xs, first, piece, plan)),)
    dbs = dws

    step = groups.to(tl.int64) * plan.rows
    for turn in range(tl.cdiv(count, step).to(tl.int32)):
        target = _later(first, dx_ptr, turn * step, count, plan)
        following = _later(first, x_ptr, (turn + 1) * step, count, plan)
        next_xs, next_ends = hold(following, plan), load_ends(following)
        next_dys = hold(_later(first, dy_ptr, (turn + 1) * step, count, plan), plan)

        row = (target, xs, ends, dys, ws)
        mean, scale, g_mean, gz_mean = _statistics(row, meeting, turn, eps, plan, CENTRED)
        new_dws, new_dbs = (), ()
        for piece in tl.static_range(plan.first, plan.tiles):
            z = (held(xs, target, piece, plan, scale) - mean) * scale
            dy = held(dys, target, piece, plan, scale)
            g = dy * held(ws, target, piece, plan)
            store(target, piece, plan, (g - g_mean - z * gz_mean) * scale)
            new_dws += (dws[piece - plan.first] + dy * z,)
            new_dbs += (dbs[piece - plan.first] + dy,)
        xs, ends, dys, dws, dbs = next_xs, next_ends, next_dys, new_dws, new_dbs

    _store_share(dw_ptr, group, count, width, dws, plan)
    if CENTRED:
        _store_share(db_ptr, group, count, width, dbs, plan)


def _groups(plan: Plan, count: int, gpu: Gpu) -> int:
    """How many groups share the rows. A group is the `plan.parts` programs that split one row."""
    resident = gpu.multiprocessors * max(1, 65536 // (plan.registers * plan.block))
    if plan.clustered and plan.parts > 2:
        resident = resident * 7 // 8  # a cluster cannot straddle two groups of multiprocessors
    resident = max(1, resident // plan.parts)
    step = max(1, plan.period // plan.rows)  # so that a lane's rows all have one length of head
    groups = max(step, resident // step * step)
    # If the last wave of groups would leave much of the GPU idle, add groups to fill it.
    while groups % resident and -groups % resident > groups // 8 and 16 * groups < count:
        groups += step
    return min(groups, -(-count // plan.rows))


def prepare_norm_backward(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    dx: Tensor,
    *totals: Tensor,
    eps: float,
    contiguous: bool = True,
    exact: bool = True,
) -> Prepared:
    """Prepare the launches that fill dx and `totals`: dw for rmsnorm, dw and db for layernorm."""
    count, width, _ = rows_of("x", x)
    check_like("dy", dy, x.shape, x)
    check_like("w", w, (width,), x)
    rows = describe_rows(count, width, width, contiguous, dy, x, w, dx, exact=exact)
    plan = plan_rows(accumulating(rows), rows)
    groups = _groups(plan, count, rows.gpu)
    find_shares = prepare_rows(
        norm_backward_kernel, plan, count, width, check_eps(eps), programs=groups * plan.parts
    )
    kinds = min(plan.rows, plan.period)
    # Each group leaves a share for every length of head among its rows.
    height = (groups - 1) * kinds + min(kinds, count - (groups - 1) * plan.rows)
    if height == 1:
        return lambda dy, x, w, dx, dw, db=None: find_shares(dy, x, w, dx, dw, db)
    add_shares = prepare_column_sums(len(totals), height, width, rows.gpu)
    new_shares = allocator((height, width), torch.float32, x)

    def run(dy: Tensor, x: Tensor, w: Tensor, dx: Tensor, dw: Tensor, db: Tensor | None = None):
        of_dw = new_shares()
        if db is None:
            find_shares(dy, x, w, dx, of_dw, None)
            add_shares(of_dw, dw, of_dw, dw)
        else:
            of_db = new_shares()
            find_shares(dy, x, w, dx, of_dw, of_db)
            add_shares(of_dw, dw, of_db, db)

    return run


def _gradients(
    dy: Tensor, x: Tensor, w: Tensor, sums: int, eps: float, contiguous: bool
) -> tuple[Tensor, ...]:
    """dx and dw, and also db if `sums` is 2."""
    check_leading("x", x, 2)
    dy, w, x = dy.contiguous(), w.contiguous(), x.contiguous()
    dx = torch.empty_like(x)
    if not x.numel():
        return dx, *(torch.zeros_like(w) for _ in range(sums))
    tensors = (dy, x, w, dx, *[torch.empty_like(w) for _ in range(sums)])
    prepare_norm_backward(*tensors, eps=eps, contiguous=contiguous)(*tensors)
    return tensors[3:]


def rmsnorm_backward(
    dy: Tensor, x: Tensor, w: Tensor, *, eps: float = 1e-5, contiguous: bool = True
) -> tuple[Tensor, ...]:
    """dx and dw."""
    return _gradients(dy, x, w, 1, eps, contiguous)


def layernorm_backward(
    dy: Tensor, x: Tensor, w: Tensor, *, eps: float = 1e-5, contiguous: bool = True
) -> tuple[Tensor, ...]:
    """dx, dw and db."""
    return _gradients(dy, x, w, 2, eps, contiguous)
