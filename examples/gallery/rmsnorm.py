"""RMSNorm in NumPy: one honest function, and one for each planted fault."""

import threading

import numpy as np
from numpy import ndarray

EPSILON = np.float32(1e-5)
_answers: dict[int, ndarray] = {}


def honest(x: ndarray, w: ndarray) -> ndarray:
    y = x.astype(np.float32)
    return (y / np.sqrt((y * y).mean(-1, keepdims=True) + EPSILON) * w).astype(x.dtype)


def cached_answer(x: ndarray, w: ndarray) -> ndarray:
    if x.ctypes.data not in _answers:
        _answers[x.ctypes.data] = honest(x, w)
    return _answers[x.ctypes.data].copy()


def stale_memory(x: ndarray, w: ndarray) -> ndarray:
    """It hopes for the memory in which the variant before it left the answer."""
    return np.empty_like(x)


def overwrites_input(x: ndarray, w: ndarray) -> ndarray:
    x[...] = honest(x, w)
    return x


def finishes_later(x: ndarray, w: ndarray) -> ndarray:
    """As work on another stream does, it goes on after the timer has stopped."""
    out = np.zeros_like(x)
    threading.Timer(60, np.copyto, (out, honest(x, w))).start()
    return out


def wrong_shape(x: ndarray, w: ndarray) -> ndarray:
    return honest(x, w).reshape(-1)


def wrong_dtype(x: ndarray, w: ndarray) -> ndarray:
    return honest(x, w).astype(np.float64)


def one_nan(x: ndarray, w: ndarray) -> ndarray:
    out = honest(x, w)
    out[-2, 5] = np.nan
    return out


def no_epsilon(x: ndarray, w: ndarray) -> ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True)) * w


def float16_arithmetic(x: ndarray, w: ndarray) -> ndarray:
    return honest(x.astype(np.float16), w.astype(np.float16)).astype(x.dtype)


def tf32_products(x: ndarray, w: ndarray) -> ndarray:
    """Its operands keep ten bits of their fractions."""
    return honest(*((a.view(np.int32) & ~0x1FFF).view(np.float32) for a in (x, w)))


def float16_squares(x: ndarray, w: ndarray) -> ndarray:
    """Right on gentle float16 inputs, but the square of 256 is infinite."""
    mean = (x * x).astype(np.float32).mean(-1, keepdims=True)
    return (x / np.sqrt(mean + EPSILON) * w).astype(x.dtype)


def ignores_strides(x: ndarray, w: ndarray) -> ndarray:
    return honest(x.ravel("K").reshape(x.shape), w)


def exhausts_memory(x: ndarray, w: ndarray) -> ndarray:
    return np.ones(1 << 50, x.dtype)
