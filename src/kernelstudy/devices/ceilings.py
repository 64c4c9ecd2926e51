"""Measure a device's roofline: the rate of a large matmul, and the memory bandwidth."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from kernelstudy.devices.host_memory import cache_bytes
from kernelstudy.model.records import Ceilings

_TRIES = 5
_CPU_SIDE, _CUDA_SIDE = 1024, 8192
_CACHES, _LEAST_BYTES, _MOST_BYTES = 2, 64 << 20, 256 << 20


@cache
def of_the_cpu(dtype: str, threads: int) -> Ceilings:
    """The CPU's ceilings, in float32: NumPy's BLAS has no 16-bit product.

    The caller must already have set BLAS to use `threads` threads.
    """
    side = _CPU_SIDE * round(threads ** (1 / 3))
    a = np.random.default_rng(0).standard_normal((side, side), np.float32)
    b, product = a.T.copy(), np.empty_like(a)
    size_bytes = min(max(_CACHES * cache_bytes()[-1], _LEAST_BYTES), _MOST_BYTES)
    source, target = (np.array_split(np.ones(size_bytes, np.uint8), threads) for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:
        moving_s = _least_s(lambda: list(pool.map(np.copyto, target, source)))
    multiplying_s = _least_s(lambda: np.matmul(a, b, out=product))
    return _rates("float32", side, multiplying_s, size_bytes, moving_s)


@cache
def of_cuda(dtype: str, threads: int) -> Ceilings:
    import torch

    def least_s(call: Callable[[], object], calls: int) -> float:
        def sample() -> None:
            for _ in range(calls):
                call()
            torch.cuda.synchronize()

        return _least_s(sample) / calls

    dtype = dtype if dtype in ("float16", "bfloat16") else "float32"
    a, b = torch.randn(2, _CUDA_SIDE, _CUDA_SIDE, device="cuda", dtype=getattr(torch, dtype))
    source, target = torch.randn(2, _MOST_BYTES // 4, device="cuda")
    moving_s = least_s(lambda: torch.neg(source, out=target), 20)
    return _rates(dtype, _CUDA_SIDE, least_s(lambda: a @ b.T, 2), _MOST_BYTES, moving_s)


def _least_s(call: Callable[[], object]) -> float:
    times_s = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - start)
    return min(times_s)


def _rates(
    dtype: str, side: int, multiplying_s: float, size_bytes: int, moving_s: float
) -> Ceilings:
    rates = 2 * side**3 / multiplying_s / 1e12, 2 * size_bytes / moving_s / 1e9
    return Ceilings(dtype, *(float(f"{rate:.4g}") for rate in rates))
