"""RMSNorm in which each program takes 100 rows in turn, and `extra_percent` of them again.

A program has one row in hand at a time, so time follows the number of steps. Every setting
runs the same machine code.
"""

import torch
import triton
import triton.language as tl

_ROWS = 100


@triton.jit(do_not_specialize=["steps"])
def _rows_in_turn(x, w, out, width, rows, steps, BLOCK: tl.constexpr):  # noqa: ANN001, ANN202
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    weights = tl.load(w + columns, inside)
    for step in tl.range(steps, num_stages=1):
        at = (tl.program_id(0) * rows + step % rows) * width + columns
        row = tl.load(x + at, inside, 0, cache_modifier=".cg")
        tl.store(out + at, row * tl.rsqrt(tl.sum(row * row) / width + 1e-5) * weights, inside)


def rmsnorm(x: torch.Tensor, w: torch.Tensor, out: torch.Tensor, extra_percent: int) -> None:
    assert x.is_contiguous()
    rows, width = x.shape
    if rows % _ROWS:
        raise NotImplementedError("rows come in hundreds")
    steps, block = _ROWS + extra_percent, triton.next_power_of_2(width)
    _rows_in_turn[(rows // _ROWS,)](x, w, out, width, _ROWS, steps, block)
