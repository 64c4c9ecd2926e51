"""The copy limit on CUDA, where it has several pieces or sources: one launch for all."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from kernelstudy.method.copying import Piece

_BLOCK_BYTES = 4096


# Triton evaluates a kernel's annotations, and knows only its own types.
@triton.jit  # type: ignore[untyped-decorator]
def _copy(inputs, out, RUNS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    first = tl.program_id(0).to(tl.int64) * BLOCK
    at = first + tl.arange(0, BLOCK)
    folded = tl.zeros([BLOCK], out.dtype.element_ty)
    # RUNS is flat: start, stop, input and shift of each. Only a block at an edge takes a mask,
    # which would keep its accesses from being vectors.
    for k in tl.static_range(0, len(RUNS), 4):
        source = inputs[RUNS[k + 2]] + RUNS[k + 3]
        if (first >= RUNS[k]) & (first + BLOCK <= RUNS[k + 1]):
            folded ^= tl.load(source + at)
        elif (first + BLOCK > RUNS[k]) & (first < RUNS[k + 1]):
            folded ^= tl.load(source + at, (at >= RUNS[k]) & (at < RUNS[k + 1]), 0)
    if first + BLOCK <= SIZE:
        tl.store(out + at, folded)
    else:
        tl.store(out + at, folded, at < SIZE)


def launcher(parts: Sequence[Piece]) -> Callable[..., None]:
    size = parts[-1].stop
    runs = tuple(
        number
        for part in parts
        for index, first in part.sources
        for number in (part.start, part.stop, index, first - part.start)
    )

    def copy(*inputs: Any, out: Any) -> None:
        word = getattr(torch, f"int{8 * out.itemsize}")
        block, words = _BLOCK_BYTES // out.itemsize, tuple(x.view(word) for x in inputs)
        _copy[(-(-size // block),)](words, out.view(word), runs, size, block)

    return copy
