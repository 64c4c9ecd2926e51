"""The gradients of attention, for some queries of one head. With ds the scores' gradient:

ds = p * (dy v^T - sum(dy * y)), dq = ds k / sqrt(D), dk = ds^T q / sqrt(D), and dv = p^T dy.
"""

import math

from kernelstudy.model.arrays import sqrt
from kernelstudy.model.dtypes import EPS, Array, ulp
from kernelstudy.oracle.operator import Bounded, Rows
from kernelstudy.problems.shipped.bounds import UNDERFLOW, growth, stored


def head_gradients(rows: Rows, p: Array, q: Array, k: Array, v: Array, dy: Array) -> list[Bounded]:
    """dq, and these queries' parts of dk and dv, each with its bound.

    A variable `of_x` is the scale of x's error, in units of 4 * EPS (see bounds.py).
    """
    _, heads, key_heads, queries, keys, depth, _ = rows.shape
    root, dp, dtype = math.sqrt(depth), dy @ v.T, rows.dtype
    total = _along_keys(p * dp)
    ds = p * (dp - total)
    dq = ds @ k / root
    # A score's error, and so its probability's relative error, is proportional to |q| . |k|.
    shaken = abs(q) @ abs(k).T / root
    of_row = 1 + growth(max(keys, queries * heads // key_heads)) / 2 + _along_keys(p * shaken)
    # Tensor cores take p and ds rounded to the dtype, and `total` comes from a rounded y.
    of_p = p * (of_row + shaken) + ulp(p, dtype) / (8 * EPS) * (p > 0) + UNDERFLOW
    of_dp = abs(dy) @ abs(v).T
    of_total = _along_keys(of_p * abs(dp) + p * of_dp)
    of_total += stored(dtype) / 2 * _along_keys(abs(dy * (p @ v)))
    of_ds = of_p * abs(dp - total) + p * of_dp + ulp(ds, dtype) / (8 * EPS) * (p > 0)
    of_dq = _product(of_ds, k) + of_total * abs(p @ k)
    dk, dv = ds.T @ q / root, p.T @ dy
    # Kernels round each query head's part of dk and dv before summing a group, hence 2 ulps.
    return [
        (dq, ulp(dq, dtype) + 4 * EPS * (of_dq / root + of_row * abs(dq) + UNDERFLOW)),
        (
            dk,
            2 * ulp(dk, dtype) * (dk != 0) + 4 * EPS * _product((of_ds + p * of_total).T, q) / root,
        ),
        (dv, 2 * ulp(dv, dtype) * (dv != 0) + 4 * EPS * _product(of_p.T, dy)),
    ]


def _along_keys(values: Array) -> Array:
    total: Array = values.sum(axis=1, keepdims=True)
    return total


def _product(errors: Array, factors: Array) -> Array:
    """The error of a matrix product: 4 * sqrt(sum((error * factor)^2)).

    Errors of random sign add as squares, and the factor 4 gives seven standard deviations.
    """
    root: Array = 4 * sqrt(errors**2 @ factors**2) + UNDERFLOW
    return root
