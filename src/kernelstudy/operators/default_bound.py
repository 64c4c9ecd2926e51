"""The conditioning of an operator whose file gives no `scale`."""

from collections.abc import Callable, Sequence

import numpy as np

from kernelstudy.method.seeded import values
from kernelstudy.model.dtypes import EPS, Array
from kernelstudy.operators.shipped.bounds import UNDERFLOW, growth

_NUDGES = 2


def default_scales(
    evaluate: Callable[[Sequence[Array]], list[Array]],
    inputs: Sequence[Array],
    exact: Sequence[Array],
) -> list[Array]:
    nudged = [evaluate(_nudged(inputs, turn)) for turn in range(_NUDGES)]
    sums = growth(max((size for array in inputs for size in array.shape), default=1))
    return [_scale(part, others) * sums for part, *others in zip(exact, *nudged, strict=True)]


def _nudged(inputs: Sequence[Array], turn: int) -> list[Array]:
    """Every float moved by about one float32 rounding."""
    return [
        x + x * EPS * values("float32", range(x.size), "nudge", turn, index).reshape(x.shape)
        if x.dtype.kind == "f"
        else x
        for index, x in enumerate(inputs)
    ]


def _scale(exact: Array, nudged: Sequence[Array]) -> Array:
    """An element's own size, and the typical size of the terms that may have cancelled in it."""
    exact = exact.astype(np.float64)
    moves = np.nan_to_num(np.stack(nudged) - exact) / EPS
    typical = max(np.median(np.abs(exact)), np.median(np.abs(moves).max(axis=0)))
    scale: Array = np.abs(exact) + typical + UNDERFLOW
    return scale
