"""RMSNorm a row at a time, with `extra_percent` of its rows computed a second time.

Most of its time is the interpreter's, which makes it as sensitive to its process as a kernel gets.
"""

import numpy as np


def rmsnorm(x: np.ndarray, w: np.ndarray, out: np.ndarray, extra_percent: int) -> None:
    rows, width = x.shape
    for step in range(rows + rows * extra_percent // 100):
        row = x[step % rows]
        np.multiply(row * (float(row @ row) / width + 1e-5) ** -0.5, w, out=out[step % rows])
