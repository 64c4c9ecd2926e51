"""The tanh form of GELU, for the two operators that use it."""

import math
from typing import Any

import numpy as np

from kernelstudy.model.dtypes import Array

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def gelu(z: Array) -> Array:
    """z/2 * (1 + tanh(t)) is z / (1 + exp(-2t)), in which nothing cancels."""
    exact: Array = z / (1 + np.exp(-2 * _SLOPE * (z + _CUBIC * z * z * z)))
    return exact


def mlx_gelu(mx: Any, z: Any) -> Any:
    return 0.5 * z * (1 + mx.tanh(_SLOPE * (z + _CUBIC * z * z * z)))
