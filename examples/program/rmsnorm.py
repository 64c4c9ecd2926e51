"""RMSNorm as an outside program. EINSUM=1 switches on an optimization: no array of squares."""

import os
import sys
import time

import numpy as np

rows, width = map(int, os.environ["KS_DIMS"].split())
einsum = os.environ.get("EINSUM") == "1"


def rmsnorm(x, w):
    squares = np.einsum("ij,ij->i", x, x) if einsum else (x * x).sum(axis=1)
    return x / np.sqrt(squares / width + 1e-5)[:, None] * w


for request in sys.stdin:
    x = np.fromfile("input0.bin", np.float32).reshape(rows, width)
    w = np.fromfile("input1.bin", np.float32)
    start_ns = time.perf_counter_ns()
    for _ in range(int(request.split()[1])):
        out = rmsnorm(x, w)
    spent_ns = time.perf_counter_ns() - start_ns
    out.tofile("output0.bin")
    print("ns", spent_ns, flush=True)
