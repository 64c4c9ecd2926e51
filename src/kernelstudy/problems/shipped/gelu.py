"""The tanh form of GELU, for the two operators that use it."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kernelstudy.model.arrays import exp
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Bounded, Form
from kernelstudy.problems.shipped.bounds import UNDERFLOW, bounded

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_SATURATED = 56  # `steepness` in `gelu_gradient` at z = 6, where tanh is 1 in float32


def gelu(z: Array) -> Array:
    """GELU as z / (1 + exp(-2t)), which equals z/2 * (1 + tanh(t)) but has no cancellation."""
    exact: Array = z / (1 + exp(-2 * _SLOPE * (z + _CUBIC * z * z * z)))
    return exact


def gelu_gradient(z: Array, dy: Array, dtype: str) -> Bounded:
    twice = 2 * _SLOPE * (z + _CUBIC * z * z * z)
    rising, falling = 1 / (1 + exp(-twice)), 1 / (1 + exp(twice))
    steepness = 2 * _SLOPE * z * (1 + 3 * _CUBIC * z * z)
    # Both 1 + tanh and 1 - tanh^2 cancel. Their error stops growing once tanh rounds to 1.
    scale = abs(dy) * (1 + abs(steepness).clip(None, _SATURATED) / 4) + UNDERFLOW
    return bounded(dy * rising * (1 + steepness * falling), scale, dtype, 1, 4)


def mlx_forms(around: Callable[..., Any]) -> dict[str, Form]:
    """Two MLX versions of an operator. `around(gelu, *inputs)` computes it with the given GELU.

    MLX ships a GELU as one kernel. Under mx.compile on CUDA, the written-out formula is faster.
    """

    def library(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
        return partial(around, importlib.import_module("mlx.nn").gelu_approx)

    def written_out(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
        return partial(around, lambda z: 0.5 * z * (1 + mx.tanh(_SLOPE * (z + _CUBIC * z * z * z))))

    return {"mlx": library, "mlx_written_out": written_out}
