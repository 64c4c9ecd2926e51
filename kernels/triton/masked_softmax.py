"""Row r is the softmax of its columns 0 to r mod N, and 0 after them."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import EDGE, LAST_READ, load, locate, store
from schedules import causal
from softmax_forms import HIDDEN, in_registers, in_two_loops


@triton.jit
def _clear(target, start, plan: tl.constexpr):
    for tile in range(start, plan.tiles):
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
def masked_softmax_kernel(x_ptr, out_ptr, stride, plan: tl.constexpr):
    source, target = locate(x_ptr, out_ptr, stride, plan)
    end = tl.program_id(0) % plan.width + 1
    visible = tl.minimum(tl.cdiv(tl.maximum(end - source[2], 1), plan.tile), plan.tiles)
    if plan.held:
        # One branch for each number of visible tiles, so that hidden tiles cost only their stores.
        for tiles in tl.static_range(1, plan.tiles + 1):
            if visible == tiles:
                in_registers(_load_visible(source, tiles, plan, end), target, plan, end)
                _clear(target, tiles, plan)
    else:
        in_two_loops(source, target, plan, visible, end)
        _clear(target, visible, plan)


def masked_softmax(
    x: torch.Tensor, *, out: torch.Tensor | None = None, contiguous: bool = True
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    plan = plan_rows(causal(width, x.itemsize), width, stride, contiguous, x, out)
    launch_rows(masked_softmax_kernel, rows, (x, out), stride, plan)
    return out
