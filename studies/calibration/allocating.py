"""An operator that is `x * x + x`, and ways to compute it that allocate differently."""

import numpy as np

HARD: dict[str, object] = {}
_BLOCK_ROWS = 8


def inputs(rows: int, width: int) -> dict[str, tuple[int, int]]:
    return {"x": (rows, width)}


def reference(x: np.ndarray) -> np.ndarray:
    return x * x + x


def in_place(x: np.ndarray) -> np.ndarray:
    """The output is all that it allocates."""
    out = x * x
    out += x
    return out


def temporaries(x: np.ndarray) -> np.ndarray:
    """Three blocks of the output's size are alive at once."""
    plus_one = x + 1
    product = plus_one * x
    return product.copy()


def widened(x: np.ndarray) -> np.ndarray:
    """One temporary is twice as large as the output."""
    wide = x.astype(np.float64)
    wide += 1
    wide *= x
    return wide.astype(x.dtype)


def joined(x: np.ndarray) -> np.ndarray:
    """Many small blocks, and then the output."""
    return np.concatenate([in_place(block) for block in np.split(x, len(x) // _BLOCK_ROWS)])


def by_rows(x: np.ndarray) -> np.ndarray:
    """It allocates only the output, and makes many calls."""
    out = np.empty_like(x)
    for row, target in zip(x, out, strict=True):
        np.multiply(row, row, target)
        np.add(target, row, target)
    return out
