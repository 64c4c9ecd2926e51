"""Reduce a value in each lane to a value for the row.

A program first reduces its own part of the row. Where a row has several parts, their programs then
exchange results: at once if they are a cluster, and otherwise between two launches of the kernel.
The first launch (`plan.publishes`) only stores the partial results: `rows.store` does nothing in
it, so the compiler drops the rest.
"""

import triton
import triton.language as tl
from clusters import exchange, open_mailbox
from rows import part_of


@triton.jit
def _by_row(values, plan: tl.constexpr):
    return tl.reshape(values, (plan.rows, plan.lanes))


@triton.jit
def _by_lane(values, plan: tl.constexpr):
    return tl.reshape(tl.broadcast_to(values[:, None], (plan.rows, plan.lanes)), (plan.block, 1))


@triton.jit
def lane_sum(x):
    return tl.sum(x, 1, keep_dims=True)


@triton.jit
def part_sum(values, plan: tl.constexpr):
    """Sum over the program's lanes: a scalar or, with several rows, each lane's own row's sum."""
    if plan.rows == 1:
        return tl.sum(values)
    else:
        return _by_lane(tl.sum(_by_row(values, plan), 1), plan)


@triton.jit
def part_sums(first, second, plan: tl.constexpr):
    """`part_sum` of two values in one reduction, which halves the barriers."""
    both = tl.join(first, second)
    if plan.rows == 1:
        return tl.split(tl.sum(tl.reshape(both, (plan.block, 2)), 0))
    else:
        firsts, seconds = tl.split(tl.sum(tl.reshape(both, (plan.rows, plan.lanes, 2)), 1))
        return _by_lane(firsts, plan), _by_lane(seconds, plan)


@triton.jit
def part_max(values, plan: tl.constexpr):
    if plan.rows == 1:
        return tl.max(values)
    else:
        return _by_lane(tl.max(_by_row(values, plan), 1), plan)


@triton.jit
def meet(partials_ptr, plan: tl.constexpr):
    """The place where a row's parts exchange results: a cluster's mailbox, or `partials_ptr`.

    Opening a mailbox waits for the whole cluster, so call this after issuing the loads.
    """
    if plan.clustered:
        return open_mailbox()
    elif plan.parts > 1:
        return partials_ptr
    else:
        return 0


@triton.jit
def from_parts(meeting, values, row, plan: tl.constexpr, turn=0):
    """All-gather up to four scalars: for each, return a vector of every part's value.

    `turn` counts the rows that this program has taken before.
    """
    if plan.clustered:
        return exchange(meeting, values, turn, plan.parts)
    else:
        received = ()
        for i in tl.static_range(len(values)):
            partials = meeting + (row.index * 4 + i) * plan.parts
            if plan.publishes:
                tl.store(partials + part_of(plan), values[i], row.live)
                received += (tl.full((plan.parts,), 1.0, tl.float32),)
            else:
                received += (tl.load(partials + tl.arange(0, plan.parts), row.live, 1.0),)
        return received


@triton.jit
def row_sum(meeting, values, row, plan: tl.constexpr):
    total = part_sum(values, plan)
    if plan.parts > 1:
        total = tl.sum(from_parts(meeting, (total,), row, plan)[0])
    return total
