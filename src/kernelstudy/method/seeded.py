"""Seeded inputs that no library version can change.

One pool of normal values is made with integer and correctly rounded arithmetic alone. An input is
that pool, repeated from a seeded offset, so any part of any input can be made again at no cost.
"""

import hashlib
from functools import cache

import numpy as np

from kernelstudy.model.dtypes import Array, ends_within, is_float, narrowed, numpy_dtype
from kernelstudy.model.rules import CURRENT

# The pool's length. It is prime, so that rows do not line up with the repetition.
PERIOD = 1_048_573


def draw(limit: int, *key: object) -> int:
    """A number below `limit` that depends on `key` alone."""
    digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
    return int.from_bytes(digest[:16], "big") % limit


def values(dtype: str, span: range, *key: object) -> Array:
    """The flat elements `span` of the normal input named by `key`. Read-only."""
    return _repeated(pool_part(dtype, None, None, period_at(span, key)), len(span))


def uniform(dtype: str, low: float, high: float, span: range, *key: object) -> Array:
    """Like `values`, but uniform from `low` up to, but not including, `high`."""
    return _repeated(pool_part(dtype, low, high, period_at(span, key)), len(span))


def _repeated(period: Array, count: int) -> Array:
    """Repeat `period` to `count` values. It uses only NumPy, since variants' processes call it."""
    return period if count <= PERIOD else np.resize(period, count)


def pool_part(
    dtype: str, low: float | None, high: float | None, part: slice, rule: int = CURRENT.generator
) -> Array:
    """A slice of the pool: normal values, or uniform ones if `low` and `high` are given.

    The pool is stored twice in a row, so that a period from any offset is one slice.
    """
    if low is None or high is None:
        return pool_twice(dtype)[part]
    shares = _shares_twice()[part]
    if is_float(dtype):
        scaled = low + shares * (high - low)
        if rule >= 2:  # otherwise 0.999 would round up to 1 in bfloat16
            np.clip(scaled, *ends_within(dtype, low, high), out=scaled)
        return narrowed(scaled, dtype)
    steps = (shares * (high - low)).astype(np.uint64)
    # The sum wraps for a negative `low`.
    return narrowed(steps + np.uint64(int(low) % 2**64), dtype)


def period_at(span: range, key: tuple[object, ...]) -> slice:
    """The pool's slice for elements `span` of the input named by `key`: at most PERIOD long."""
    start = (draw(PERIOD, *key) + span.start) % PERIOD
    return slice(start, start + min(len(span), PERIOD))


@cache
def pool_twice(dtype: str) -> Array:
    pool = np.tile(_normals().astype(numpy_dtype(dtype)), 2)
    pool.flags.writeable = False
    return pool


@cache
def _shares_twice() -> Array:
    return np.tile(_uniforms(PERIOD), 2)


@cache
def _normals() -> Array:
    """PERIOD standard normal values, by Marsaglia's polar method, which keeps pi/4 of its pairs."""
    u, v = (_uniforms(PERIOD * 4 // 3 + 1) * 2 - 1).reshape(2, -1)
    s = u * u + v * v
    inside = (s < 1) & (s > 0)
    u, v, s = u[inside], v[inside], s[inside]
    factor = np.sqrt(-2 * _log(s) / s)
    return np.concatenate([u * factor, v * factor])[:PERIOD].astype(np.float32)


def _uniforms(count: int) -> Array:
    """The first `count` outputs of the SplitMix64 generator, as floats in [0, 1)."""
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    uniforms: Array = ((z ^ (z >> np.uint64(31))) >> np.uint64(11)).astype(np.float64) * 2.0**-53
    return uniforms


def _log(x: Array) -> Array:
    """log(x) by the atanh series, since the last bit of np.log differs between builds."""
    mantissa, exponent = np.frexp(x)
    t = (mantissa - 1) / (mantissa + 1)
    square, series = t * t, np.zeros_like(t)
    for odd in range(19, 0, -2):
        series *= square
        series += 1 / odd
    logarithm: Array = 2 * t * series + exponent * 0.6931471805599453
    return logarithm
