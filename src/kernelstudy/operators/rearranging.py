"""Other values for an input that the user gave, and that so cannot be drawn again.

They are its own values in other places. A kernel may rely on the order that this breaks, so they
are never timed, and show only whether an answer follows its inputs.
"""

from collections.abc import Mapping

import numpy as np

from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Shape

_FEW_ROWS = 3


def movable(given: Mapping[int, Array], others_change: bool) -> list[int]:
    """The places of the floats that hold data. Other inputs move only if nothing else changes.

    Sorted integers come last, since they may be offsets that a kernel cannot take otherwise.
    Those that only count, as positions do, never move: a kernel may take them for granted.
    """
    varied = {at: x for at, x in given.items() if x.size and np.isfinite(x).all()}
    varied = {at: x for at, x in varied.items() if x.min() < x.max()}
    data = [at for at, x in varied.items() if is_float(x.dtype.name) and not _is_mask(x)]
    if data or others_change:
        return data
    unsorted = [at for at, x in varied.items() if not _is_sorted(x)]
    return unsorted or [at for at, x in varied.items() if np.diff(x, 2).any()]


def rearranged(flat: Array, shape: Shape, turn: int) -> Array:
    """Even turns rotate the rows. Odd ones repeat half of them, which changes their sum too.

    Sorted values are never rotated, so they stay sorted.
    """
    count = shape[0] if shape and shape[0] > _FEW_ROWS else flat.size
    shift, places = 1 + draw(count // 2, "rearranged", turn), np.arange(count)
    order = shift + places // 2 if turn % 2 or _is_sorted(flat) else (shift + places) % count
    moved: Array = flat.reshape(count, -1)[order].reshape(-1)
    return moved


def _is_mask(flat: Array) -> bool:
    """A kernel may take a mask for granted, as causal attention does."""
    return bool(((flat == flat.min()) | (flat == flat.max())).all())


def _is_sorted(flat: Array) -> bool:
    return bool((flat[1:] >= flat[:-1]).all() or (flat[1:] <= flat[:-1]).all())
