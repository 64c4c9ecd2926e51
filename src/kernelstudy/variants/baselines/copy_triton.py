"""`baseline: copy` on CUDA: one launch, in which each program moves one block of one piece.

A piece is a range of bytes that gets the XOR of some ranges of the inputs. A piece that belongs to
no result is only read.
"""

# Triton evaluates a kernel's annotations, and knows only its own types.
# mypy: disable-error-code="no-untyped-def,untyped-decorator"
# ruff: noqa: ANN001, ANN201, ANN202

import math
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from kernelstudy.method.copying import pieces, target
from kernelstudy.model.problem import Problem

# These were the fastest values found on an H100, where eviction hints did not help.
BLOCK_BYTES, WARPS = 4096, 8
# A piece that is only read must not have its loads optimized away. So it stores each loaded word
# that equals this unlikely value.
RARE_WORD = 0x7FF57FF5


@triton.jit
def _words(tensor, byte, BYTES: tl.constexpr):
    place = tensor.to(tl.pointer_type(tl.int8)) + byte
    if BYTES == 4:
        place = place.to(tl.pointer_type(tl.int32))
    elif BYTES == 2:
        place = place.to(tl.pointer_type(tl.int16))
    return place


@triton.jit
def _move(
    tensors,
    first,
    PIECES: tl.constexpr,
    RUNS: tl.constexpr,
    P: tl.constexpr,
    BLOCK: tl.constexpr,
    RARE: tl.constexpr,
    WHOLE: tl.constexpr,
):
    """Move one block. A mask prevents vector accesses, so only a block at an edge uses one."""
    BYTES: tl.constexpr = 4 if WHOLE else PIECES[P + 6]
    at = tl.arange(0, BLOCK // BYTES)
    inside = (first + at * BYTES >= PIECES[P + 3]) & (first + at * BYTES < PIECES[P + 4])
    out = _words(tensors[PIECES[P + 5]], first, BYTES)
    folded = tl.full([BLOCK // BYTES], PIECES[P + 7], out.dtype.element_ty)
    for r in tl.static_range(0, len(RUNS), 3):
        if RUNS[r] == P:
            source = _words(tensors[RUNS[r + 1]], first + RUNS[r + 2], BYTES) + at
            if WHOLE:
                folded ^= tl.load(source)
            else:
                folded ^= tl.load(source, inside, 0)
    if PIECES[P + 5] == len(tensors) - 1:
        rare = folded == (RARE >> (32 - 8 * BYTES))
        tl.store(_words(tensors[PIECES[P + 5]], 0, BYTES) + at, folded, rare)
    elif WHOLE:
        tl.store(out + at, folded)
    else:
        tl.store(out + at, folded, inside)


@triton.jit
def copy_kernel(
    tensors, PIECES: tl.constexpr, RUNS: tl.constexpr, BLOCK: tl.constexpr, RARE: tl.constexpr
):
    program = tl.program_id(0)
    for p in tl.static_range(0, len(PIECES), 8):
        if (program >= PIECES[p]) & (program < PIECES[p + 1]):
            first = (program.to(tl.int64) + PIECES[p + 2]) * BLOCK
            if (first >= PIECES[p + 3]) & (first + BLOCK <= PIECES[p + 4]):
                _move(tensors, first, PIECES, RUNS, p, BLOCK, RARE, True)
            else:
                _move(tensors, first, PIECES, RUNS, p, BLOCK, RARE, False)


def tables(problem: Problem) -> tuple[tuple[int, ...], ...]:
    """Build the flat tables PIECES and RUNS for `copy_kernel`.

    A piece has 8 entries: its first program, its last program + 1, the offset from program to
    block, its first byte, its last byte + 1, its target tensor, the word size at its edges, and the
    XOR's initial value. A run is one source of a piece, and has 3 entries: the piece's index in
    PIECES, the source tensor, and the byte offset from target to source.

    Tensors are numbered in this order: the inputs, the outputs, and the one from `new_sink`.
    """
    table: list[int] = []
    runs: list[int] = []
    programs, sink = 0, len(problem.inputs) + len(problem.outputs)
    for part in pieces(problem):
        shifts = [first - part.start for _, first in part.sources]
        for (index, _), shift in zip(part.sources, shifts, strict=True):
            runs += len(table), index, shift
        blocks = range(part.start // BLOCK_BYTES, -(-part.stop // BLOCK_BYTES))
        table += programs, programs + len(blocks), blocks.start - programs, part.start, part.stop
        table.append(sink if part.result is None else target(problem, part.result))
        table += math.gcd(4, part.start, part.stop, *shifts), -1 if part.inverted else 0
        programs += len(blocks)
    return tuple(table), tuple(runs)


def new_sink(device: str) -> Any:
    """A dummy output, into which pieces that are only read store any RARE_WORD that they load.

    It holds a whole block, since a store to a smaller tensor would need shared memory.
    """
    return torch.zeros(BLOCK_BYTES // 4, dtype=torch.int32, device=device)


def launcher(problem: Problem, sink: Any) -> Callable[..., None]:
    table, runs = tables(problem)
    launch = copy_kernel[(table[-7],)]

    def copy(*inputs: Any, out: Any) -> None:
        outputs = out if isinstance(out, tuple) else (out,)
        launch((*inputs, *outputs, sink), table, runs, BLOCK_BYTES, RARE_WORD, num_warps=WARPS)

    return copy
