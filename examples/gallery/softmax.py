"""Softmax in tiles: honest by default, and with one planted fault for each param."""

import numpy as np
from numpy import ndarray

TILE = 32


def tiled(
    x: ndarray,
    last_maximum: bool = False,
    floored_maximum: bool = False,
    summed_tail: bool = False,
) -> ndarray:
    width = x.shape[1]
    padded = np.pad(x, [(0, 0), (0, -width % TILE)], constant_values=-np.inf)
    maxima = padded.reshape(len(x), -1, TILE).max(-1)
    top = maxima[:, -1:] if last_maximum else maxima.max(-1, keepdims=True)
    if floored_maximum:
        top = np.maximum(top, 0)
    if summed_tail:
        padded[:, width:] = 0
    terms = np.exp(padded - top)
    return terms[:, :width] / terms.sum(-1, keepdims=True)


def all_zeros(x: ndarray) -> ndarray:
    """An absolute tolerance passes this on a wide row."""
    return np.zeros_like(x)
