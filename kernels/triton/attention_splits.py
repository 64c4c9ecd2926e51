"""Attention with its keys split among programs: their partial results, and the merging launch."""

import torch
import triton
import triton.language as tl
from attention_blocks import Problem, padded
from exponentials import LOG2_E, LOWEST
from launches import launch
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

MERGED = 2048  # elements of the partial results that one program of the merge adds up


@triton.constexpr_function
def _partial_size(dv: int, d: int) -> int:
    """The floats that hold a split's weighted sum, maximum and total, in whole 32-byte sectors."""
    return padded(dv, d) + 8


@triton.jit
def store_split(partials_ptr, slots, wanted, state, D: tl.constexpr, DV: tl.constexpr):
    """Store a split's partial result for each row. A row has adjacent slots, one for each split."""
    top, total, weighted = state
    partials = partials_ptr + slots * _partial_size(DV, D)
    tl.store(partials[:, None] + tl.arange(0, padded(DV, D))[None, :], weighted, wanted[:, None])
    tl.store(partials + padded(DV, D), top, wanted)
    tl.store(partials + padded(DV, D) + 1, total, wanted)


@triton.jit(do_not_specialize=["splits"])
def merge_kernel(
    partials_ptr,
    out_ptr,
    splits,
    D: tl.constexpr,
    DV: tl.constexpr,
    SPLITS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY: tl.constexpr,
):
    """Merge the splits' partial results into COLUMNS columns of one row of the output."""
    if EARLY:
        gdc_wait()
    spans: tl.constexpr = (DV + COLUMNS - 1) // COLUMNS
    row = (tl.program_id(0) // spans).to(tl.int64)
    columns = tl.program_id(0) % spans * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    split = tl.arange(0, SPLITS)[:, None]
    partials = partials_ptr + (row * splits + split) * _partial_size(DV, D)
    weighted = tl.load(partials + columns, (split < splits) & (columns < DV), 0.0)
    tops = tl.load(partials + padded(DV, D), split < splits, LOWEST)
    totals = tl.load(partials + padded(DV, D) + 1, split < splits, 0.0)
    decay = tl.exp2((tops - tl.max(tops)) * (LOG2_E * D**-0.5))
    merged = tl.sum(weighted * decay, 0, keep_dims=True) / tl.sum(totals * decay)
    tl.store(out_ptr + row * DV + columns, merged, columns < DV)


def new_partials(problem: Problem, splits: int, like: Tensor) -> Tensor:
    shape = (problem.matrices * problem.rows, splits, _partial_size(problem.dv, problem.d))
    return like.new_empty(shape, dtype=torch.float32)


def merge(problem: Problem, partials: Tensor, out: Tensor) -> None:
    (rows, splits, _), d, dv, early = partials.shape, problem.d, problem.dv, problem.gpu.hopper
    height = triton.next_power_of_2(splits)
    columns = min(padded(dv, d), max(16, MERGED // height))
    launch(
        merge_kernel,
        rows * -(-dv // columns),
        (partials, out),
        (splits, d, dv, height, columns, early),
        num_warps=1 if height * columns <= MERGED // 4 else 4,
        launch_pdl=early,
    )
