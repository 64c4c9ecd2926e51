"""Check the arguments of a pass over ragged rows, and launch it. The host reads no offset.

The work is cut into equal tiles (ragged_tiles.py), and the first launch has a program for each. A
long row is cut into parts, one for each of its tiles, which a second launch writes.
"""

from functools import cache

import gpus
import torch
import triton.language as tl
from arguments import check_eps, check_leading, check_like
from launches import Launch, Prepared
from ragged_formulas import RMSNORM_BACKWARD, SOFTMAX_BACKWARD
from ragged_long_rows import TEAM, TEAM_TILES, long_rows_kernel
from ragged_rows import ragged_rows_kernel
from ragged_spans import WARP, Plan
from ragged_tiles import RECORD, ROW_COST
from schedules import VECTOR_BYTES
from torch import Tensor

MOST_ELEMENTS = 2**31 - 1
MOST_ROWS = 2**31 - 1 - WARP.value  # a warp looks that far past its row
# A tile's size is a power of two, from 2 ** LEAST_TILE_BITS to 2 ** TILE_BITS. It is chosen to give
# TILES_EACH tiles to a multiprocessor, which runs 32 at once. Tiles grow further only to keep their
# count within MOST_TILES, beyond which a long row's parts are slow to merge.
TILES_EACH, LEAST_TILE_BITS, TILE_BITS, MOST_TILES = 48, 9, 12, 2**16
LEAST_LONG_ROW, LONG_ROW_TILES = 4096, 4
LONG_ROW_PROGRAMS_EACH = 8  # for each multiprocessor
# The second launch's (vectors a thread, threads), by the number of inputs. With these, one step
# holds a part of 1.5 tiles of 16-bit elements.
LONG_ROW_STEP = {1: (6, 128), 2: (3, 256)}


@cache
def _plans(pass_: int, itemsize: int, hopper: bool) -> tuple[Plan, Plan, int]:
    """The plans of the two launches, and the first launch's limit on registers for each thread."""
    inputs = 2 if pass_ in (SOFTMAX_BACKWARD.value, RMSNORM_BACKWARD.value) else 1
    run = VECTOR_BYTES // itemsize
    run_bits = run.bit_length() - 1
    first, second = (
        Plan(*map(tl.constexpr, (pass_, run, run_bits, vectors, threads, inputs, hopper)))
        for vectors, threads in ((4, WARP.value), LONG_ROW_STEP[inputs])
    )
    return first, second, 96 if inputs == 2 and itemsize == 2 else 64


def _tile_bits(positions: int, gpu: gpus.Gpu) -> int:
    filling = (positions // (TILES_EACH * gpu.multiprocessors)).bit_length() - 1
    return max(LEAST_TILE_BITS, min(filling, TILE_BITS), (positions // MOST_TILES).bit_length())


def _check(values: Tensor, offsets: Tensor) -> None:
    check_leading("values", values, 1)
    if offsets.ndim != 1 or not len(offsets):
        raise ValueError(f"offsets must have the shape (rows + 1,), not {tuple(offsets.shape)}")
    check_like("offsets", offsets, offsets.shape, values, torch.int32)
    if len(values) > MOST_ELEMENTS or len(offsets) > MOST_ROWS:
        raise ValueError(f"there may be at most {MOST_ELEMENTS} values, and {MOST_ROWS} offsets")


def _aligned(x: Tensor) -> Tensor:
    if x.is_contiguous() and not x.data_ptr() % VECTOR_BYTES:
        return x
    return x.clone(memory_format=torch.contiguous_format)


def _prepare(pass_: tl.constexpr, x: Tensor, offsets: Tensor, eps: float) -> Prepared:
    """Prepare both launches, as one function of (x, dy, offsets, out). x and dy must be aligned."""
    _check(x, offsets)
    rows, elements, gpu = len(offsets) - 1, len(x), gpus.describe(x.get_device())
    first, second, registers = _plans(pass_.value, x.itemsize, gpu.hopper)
    positions, eps = elements + rows * ROW_COST.value, check_eps(eps)
    tile_bits = _tile_bits(positions, gpu)
    tiles = (positions >> tile_bits) + 1 if elements else 0
    longest = max(LEAST_LONG_ROW, LONG_ROW_TILES << tile_bits)
    stride = 1 << max(0, rows.bit_length() - 1) // 5 * 5  # the largest power of 32 within `rows`
    programs = min(tiles, LONG_ROW_PROGRAMS_EACH * gpu.multiprocessors)
    teams = max(programs // TEAM.value, -(-tiles // TEAM_TILES.value))
    whole_rows = Launch(
        ragged_rows_kernel,
        tiles,
        (rows, elements, tile_bits, longest, stride, eps, first),
        num_warps=1,
        maxnreg=registers,
    )
    long_rows = Launch(
        long_rows_kernel,
        teams * TEAM.value,
        (rows, elements, tiles, eps, second),
        num_warps=second.threads.value // WARP.value,
        launch_pdl=gpu.hopper,
    )
    words = RECORD.value * tiles

    def both(x: Tensor, dy: Tensor, offsets: Tensor, out: Tensor) -> None:
        target = torch.empty_like(out) if out.data_ptr() % VECTOR_BYTES else out
        tensors = x, dy, target, offsets.contiguous(), offsets.new_empty(words)
        whole_rows(*tensors)
        long_rows(*tensors)
        if target is not out:
            out.copy_(target)

    return both


def prepare_forward(
    pass_: tl.constexpr,
    values: Tensor,
    offsets: Tensor,
    out: Tensor,
    eps: float = 0.0,
    exact: bool = True,
) -> Prepared:
    """Prepare a forward pass. Both passes ignore `exact`: one kernel serves all sizes."""
    both = _prepare(pass_, values, offsets, eps)
    return lambda values, offsets, out: both(x := _aligned(values), x, offsets, out)


def prepare_backward(
    pass_: tl.constexpr,
    dy: Tensor,
    x: Tensor,
    offsets: Tensor,
    dx: Tensor,
    eps: float = 0.0,
    exact: bool = True,
) -> Prepared:
    both = _prepare(pass_, x, offsets, eps)
    check_like("dy", dy, x.shape, x)
    return lambda dy, x, offsets, dx: both(_aligned(x), _aligned(dy), offsets, dx)
