"""Row r is the softmax of its columns 0 to r mod N, and 0 after them."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_leading, output, with_dense_rows
from gradients import OUTPUT, is_tracked, track
from launches import prepare_rows
from plans import describe_rows, plan_rows
from rows import beside, locate, row_at, store
from schedules import MOSTLY_HIDDEN, causal, is_mostly_hidden
from softmax_backward import softmax_backward
from softmax_held import hold_visible, in_registers
from softmax_loops import in_two_loops

SPAN = tl.constexpr(4)  # tiles that a program of `mostly_hidden_kernel` holds, or zeroes


@triton.jit
def _clear(target, start, stop, plan: tl.constexpr):
    for tile in range(start, stop):
        store(target, tile, plan, tl.zeros((plan.block, plan.run), tl.float32))


@triton.jit
def _end(row, plan: tl.constexpr):
    """The first hidden column."""
    if plan.rows == 1:
        return row.index.to(tl.int32) % plan.width + 1  # a grid has under 2³¹ programs
    else:
        return (row.index.to(tl.uint64) % plan.width).to(tl.int32) + 1


@triton.jit
def _visible_tiles(row, plan: tl.constexpr):
    """How many of the row's tiles have a visible column."""
    return tl.minimum(tl.cdiv(tl.maximum(_end(row, plan) - row.head, 1), plan.tile), plan.tiles)


@triton.jit
def _softmax(source, target, plan: tl.constexpr, held: tl.constexpr, clear: tl.constexpr):
    """Softmax of a row's visible tiles: in registers if there are at most `held`, else in loops.

    With `clear`, it also zeroes the hidden tiles.
    """
    end, visible = _end(target, plan), _visible_tiles(target, plan)
    # One branch for each number of visible tiles, so that hidden tiles cost only their stores.
    for tiles in tl.static_range(1, held + 1):
        if visible == tiles:
            in_registers(hold_visible(source, tiles, plan, end), source, target, None, plan, end)
            if clear:
                _clear(target, tiles, plan.tiles, plan)
    if held < plan.tiles and visible > held:
        in_two_loops(source, target, plan, visible, end)
        if clear:
            _clear(target, visible, plan.tiles, plan)


@triton.jit(do_not_specialize=["count"])
def masked_softmax_kernel(x_ptr, out_ptr, partials_ptr, count, stride, plan: tl.constexpr):
    target = locate(out_ptr, count, plan)
    source = beside(target, x_ptr, stride)
    if plan.rows == 1:
        _softmax(source, target, plan, 0 if plan.looped else plan.tiles, True)
    else:
        end = _end(target, plan)
        in_registers(hold_visible(source, plan.tiles, plan, end), source, target, None, plan, end)


@triton.jit(do_not_specialize=["count"])
def mostly_hidden_kernel(
    x_ptr, out_ptr, partials_ptr, count, stride, spans: tl.constexpr, plan: tl.constexpr
):
    """The first `count` programs each do a row's softmax. Then `spans` more a row zero the rest.

    Memory takes an unbroken stream of stores faster than one with loads in between.
    """
    if tl.program_id(0) < count:
        target = locate(out_ptr, count, plan)
        _softmax(beside(target, x_ptr, stride), target, plan, SPAN, False)
    else:
        span = tl.program_id(0) - count
        row = row_at(out_ptr, (span // spans).to(tl.int64), True, plan)
        start = 1 + span % spans * SPAN  # the first tile is never wholly hidden
        stop = tl.minimum(start + SPAN, plan.tiles)
        _clear(row, tl.maximum(start, _visible_tiles(row, plan)), stop, plan)


def masked_softmax(
    x: torch.Tensor, *, out: torch.Tensor | None = None, contiguous: bool = True
) -> torch.Tensor:
    if is_tracked(x):
        forward = partial(masked_softmax, out=out, contiguous=contiguous)
        return track(forward, partial(softmax_backward, contiguous=contiguous), (x,), (OUTPUT,))
    check_leading("x", x, 2)
    count, width = x.shape
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    rows = describe_rows(count, width, stride, contiguous, x, out)
    if is_mostly_hidden(count, rows):
        plan = plan_rows(MOSTLY_HIDDEN, rows)
        spans = -(-(plan.tiles - 1) // SPAN.value)
        programs = count * (1 + spans)
        prepare_rows(mostly_hidden_kernel, plan, count, stride, spans, programs=programs)(x, out)
    else:
        prepare_rows(masked_softmax_kernel, plan_rows(causal(rows), rows), count, stride)(x, out)
    return out
