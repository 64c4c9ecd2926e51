"""How attention's queries and keys are cut into blocks: by their shape and type alone."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import triton
from gpus import Gpu

KEY_BLOCK_BYTES = 16384
SPLIT_FROM = 4  # with fewer blocks of keys, a split saves less than its second launch costs
DESCRIBED_FROM = 1024  # with fewer keys, making TMA descriptors costs more than it saves


class Problem(NamedTuple):
    matrices: int  # one for each key head of each batch
    rows: int  # in a matrix: the queries of all its heads
    keys: int
    d: int
    dv: int
    itemsize: int
    gpu: Gpu


class Blocks(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int
    splits: int  # programs that share the keys of a block of rows
    together: int  # matrices that are worked on at once, so that their keys stay in L2
    described: bool  # the copy engine (TMA) loads the keys and values, through descriptors


@triton.constexpr_function
def padded(width: int, other: int) -> int:
    """The padded width of a block of keys or values. `other` is the width of the other of the two.

    Below 64 columns, both get the same width. They may take turns in one shared-memory buffer, and
    the ptxas of CUDA 12.8 makes wrong code for Hopper's matrix units if their layouts differ.
    """
    return max(16, triton.next_power_of_2(max(width, min(64, other))))


def _fastest(problem: Problem) -> tuple[int, int, int, int]:
    """Rows, keys, warps and stages, where shared memory is plentiful."""
    width = padded(max(problem.d, problem.dv), 0)
    keys = max(16, min(128, KEY_BLOCK_BYTES // (width * problem.itemsize)))
    if problem.keys <= keys and problem.matrices * problem.rows <= 1024:
        return 16, max(16, triton.next_power_of_2(problem.keys)), 4, 1
    if problem.rows <= 16 or (problem.itemsize == 4 and problem.rows <= 32):
        return 16, keys, 4, 3
    # Hopper's matrix units take 64 rows at once. 128 rows are faster for wide heads, and for
    # float32, which is multiplied as three bfloat16s.
    many = problem.matrices * problem.rows >= 128 * problem.gpu.multiprocessors
    if problem.itemsize == 4 and width == 256:
        return 64, 32, 8, 1
    if problem.itemsize == 4:
        return (128, 64, 8, 1) if many and width == 128 else (64, min(keys, 64), 4, 2)
    return (128, 64, 8, 2) if many and width == 256 else (64, keys, 4, 3)


def _shrinking(rows: int, keys: int, warps: int, stages: int) -> Iterator[tuple[int, ...]]:
    """Yield these settings, and then others that each take less shared memory than the last."""
    while rows >= 16:
        yield rows, keys, warps, stages
        if stages > 2:
            stages -= 1
        elif rows > 64:
            rows, warps = rows // 2, 4
        elif keys > 16:
            keys //= 2
        elif stages > 1:
            stages -= 1
        else:
            rows //= 2


@lru_cache(maxsize=4096)
def choices(problem: Problem) -> tuple[Blocks, ...]:
    """The block settings to try, fastest first. Each later one takes less shared memory."""
    gpu, found = problem.gpu, []
    matrix_bytes = problem.keys * (problem.d + problem.dv) * problem.itemsize
    together = max(1, min(problem.matrices, gpu.cache_bytes // 3 // matrix_bytes))
    for rows, keys, warps, stages in _shrinking(*_fastest(problem)):
        programs, steps = problem.matrices * -(-problem.rows // rows), -(-problem.keys // keys)
        resident = gpu.multiprocessors * (2 if rows == 16 else 1)
        splits = max(1, min(steps, resident // programs)) if steps >= SPLIT_FROM else 1
        long = programs > resident and problem.keys >= DESCRIBED_FROM
        described = gpu.hopper and long and rows >= 64 and problem.itemsize == 2
        found.append(Blocks(rows, keys, warps, stages, splits, together, described))
    return tuple(found)
