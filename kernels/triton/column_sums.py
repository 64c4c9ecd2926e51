"""The sums down the columns of one or two float32 matrices, in an order that never changes."""

import triton
import triton.language as tl
from gpus import Gpu
from launches import Launch
from triton.language.extra.cuda import gdc_wait

BLOCK = 16384  # elements in flight in a program


@triton.jit
def _sum(shares_ptr, total_ptr, block, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    columns = block * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, count, ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        addresses = shares_ptr + rows.to(tl.int64) * width + columns[None, :]
        sums += tl.load(addresses, (rows < count) & (columns[None, :] < width), 0.0)
    tl.store(total_ptr + columns, tl.sum(sums, 0), columns < width)


@triton.jit(do_not_specialize=["count"])
def column_sums_kernel(
    first_ptr,
    first_total_ptr,
    second_ptr,
    second_total_ptr,
    count,
    width,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY: tl.constexpr,
):
    if EARLY:
        gdc_wait()
    block, blocks = tl.program_id(0), tl.cdiv(width, COLUMNS)
    if block < blocks:
        _sum(first_ptr, first_total_ptr, block, count, width, ROWS, COLUMNS)
    else:
        _sum(second_ptr, second_total_ptr, block - blocks, count, width, ROWS, COLUMNS)


def prepare_column_sums(matrices: int, count: int, width: int, gpu: Gpu) -> Launch:
    """A launch that takes (matrix, total, matrix, total). For one matrix, pass its pair twice."""
    # Aim for a program on each multiprocessor. But a program takes at least 8 columns (a 32-byte
    # sector), if that many columns of every row fit in BLOCK.
    height = triton.next_power_of_2(count)
    least = max(2, min(8, BLOCK // height))
    columns = min(1024, triton.next_power_of_2(max(least, width // (2 * gpu.multiprocessors))))
    rows = min(height, BLOCK // columns)
    return Launch(
        column_sums_kernel,
        matrices * -(-width // columns),
        (count, width, rows, columns, gpu.hopper),
        num_warps=16 if rows * columns == BLOCK else 8,
        launch_pdl=gpu.hopper,
    )
