"""The causes that `planted_causes.py cuda` plants. Each function takes a 4096x4096 matrix."""

# ruff: noqa: ANN001, ANN201  (Triton reads a kernel's annotations as its own types)
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

Function = Callable[..., Any]


@triton.jit
def softmax_rows(x, y, rows, row_step, column_step, COLUMNS: tl.constexpr, REPEATS: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        places = row * row_step + tl.arange(0, COLUMNS) * column_step
        values = tl.load(x + places)
        for _ in range(REPEATS):
            values = tl.exp(values - tl.max(values))
            values /= tl.sum(values)
        tl.store(y + places, values)


def softmax(x: Any, programs: int = 4096, repeats: int = 1, **options: int) -> Any:
    y = torch.empty_like(x)
    softmax_rows[(programs,)](x, y, len(x), *x.stride(), x.shape[1], repeats, **options)
    return y


def halved(x: Any, looks: bool) -> Any:
    for _ in range(12):
        x = x * 0.5
        is_large = x[0, 0] > 1e9
        if looks and is_large:
            break
    return x


def with_fresh_memory(x: Any) -> Any:
    torch.cuda.empty_cache()
    return x.exp()


def sleeping(x: Any) -> Any:
    time.sleep(3e-4)
    return x.exp()


def waiting_and_sleeping(x: Any) -> Any:
    torch.cuda.synchronize()
    return sleeping(x)


def row_by_row(x: Any) -> Any:
    return torch.stack([row.sum() for row in x[:64]])


# The slow form, the fast one, and the words that name the cause. None where nothing can see it.
CASES: dict[str, tuple[Function, Function, str | None]] = {
    "synchronization": (partial(halved, looks=True), partial(halved, looks=False), "waits for"),
    "spill": (partial(softmax, num_warps=2, maxnreg=32), partial(softmax, num_warps=2), "spills"),
    "grid too small": (partial(softmax, programs=16), softmax, "16 blocks"),
    "grid too small, against torch": (
        partial(softmax, programs=16),
        lambda x: x.softmax(1),
        "16 blocks",
    ),
    "fresh memory": (with_fresh_memory, torch.exp, "allocating"),
    "slow host": (sleeping, torch.exp, "idle"),
    "slow host, after a harmless wait": (waiting_and_sleeping, torch.exp, "leaves the GPU idle"),
    "many small launches": (row_by_row, lambda x: x[:64].sum(1), "against 1"),
    "through the host": (lambda x: x.cpu().cuda().exp(), torch.exp, "copies"),
    "strided loads": (lambda x: softmax(x.t()), softmax, None),
    "more arithmetic": (partial(softmax, repeats=16), softmax, None),
    "more arithmetic, on two small grids": (
        partial(softmax, programs=48, repeats=16),
        partial(softmax, programs=64),
        None,
    ),
}
