"""Row r is the softmax of its columns 0 to r mod N, and 0 after them."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import EDGE, LAST_READ, load, locate, store
from schedules import causal, is_mostly_hidden, mostly_hidden
from softmax_forms import HIDDEN, in_registers, in_two_loops

SPAN = tl.constexpr(4)  # of a mostly hidden row: the tiles that one program holds, or clears


@triton.jit
def _clear(target, start, stop, plan: tl.constexpr):
    for tile in range(start, stop):
        store(target, tile, plan, tl.zeros((plan.lanes, plan.vector), tl.float32))


@triton.jit
def _load_visible(source, tiles: tl.constexpr, plan: tl.constexpr, end):
    """Only the edge and the last tile can reach past `end`."""
    pieces = ()
    if plan.peeled:
        pieces += (load(source, EDGE, plan, HIDDEN, LAST_READ, end),)
    for tile in tl.static_range(tiles - 1):
        pieces += (load(source, tile, plan, HIDDEN, LAST_READ),)
    pieces += (load(source, tiles - 1, plan, HIDDEN, LAST_READ, end),)
    return pieces


@triton.jit
def _find(x_ptr, out_ptr, stride, row, plan: tl.constexpr):
    """A row, its first hidden column, and how many of its tiles are not wholly hidden."""
    source, target = locate(x_ptr, out_ptr, stride, plan, row)
    end = row % plan.width + 1
    visible = tl.minimum(tl.cdiv(tl.maximum(end - source[2], 1), plan.tile), plan.tiles)
    return source, target, end, visible


@triton.jit
def _softmax(row, plan: tl.constexpr, held: tl.constexpr, clear: tl.constexpr):
    """Up to `held` visible tiles wait in registers. With `clear`, the hidden ones get their 0."""
    source, target, end, visible = row
    # One branch for each number of visible tiles, so that hidden tiles cost only their stores.
    for tiles in tl.static_range(1, held + 1):
        if visible == tiles:
            in_registers(_load_visible(source, tiles, plan, end), target, plan, end)
            if clear:
                _clear(target, tiles, plan.tiles, plan)
    if held < plan.tiles and visible > held:
        in_two_loops(source, target, plan, visible, end)
        if clear:
            _clear(target, visible, plan.tiles, plan)


@triton.jit
def masked_softmax_kernel(x_ptr, out_ptr, stride, plan: tl.constexpr):
    row = _find(x_ptr, out_ptr, stride, tl.program_id(0), plan)
    _softmax(row, plan, plan.tiles if plan.held else 0, True)


@triton.jit
def mostly_hidden_kernel(x_ptr, out_ptr, stride, plan: tl.constexpr, spans: tl.constexpr):
    """Every row's softmax comes first. Then `spans` programs a row clear its hidden tiles.

    Memory takes an unbroken stream of stores faster than one with loads in between.
    """
    rows = tl.num_programs(0) // (1 + spans)
    if tl.program_id(0) < rows:
        _softmax(_find(x_ptr, out_ptr, stride, tl.program_id(0), plan), plan, SPAN, False)
    else:
        span = tl.program_id(0) - rows
        _, target, _, visible = _find(x_ptr, out_ptr, stride, span // spans, plan)
        start = 1 + span % spans * SPAN  # the first tile is never wholly hidden
        _clear(target, tl.maximum(start, visible), tl.minimum(start + SPAN, plan.tiles), plan)


def masked_softmax(
    x: torch.Tensor, *, out: torch.Tensor | None = None, contiguous: bool = True
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    if is_mostly_hidden(rows, width, x.itemsize):
        plan = plan_rows(mostly_hidden(x.itemsize), width, stride, contiguous, x, out)
        spans = -(-(plan.tiles - 1) // SPAN.value)
        launch_rows(mostly_hidden_kernel, rows * (1 + spans), (x, out), stride, plan, spans)
    else:
        plan = plan_rows(causal(width, x.itemsize), width, stride, contiguous, x, out)
        launch_rows(masked_softmax_kernel, rows, (x, out), stride, plan)
    return out
