"""Inputs with the same values and other strides, for a variant that declares `strided`."""

from typing import Any

import numpy as np

from kernelstudy.devices.definition import INPUT_GUARD, repeated
from kernelstudy.model.dtypes import Array, bits
from kernelstudy.variants.calls.arrays import Arrays

LAYOUTS = ("transposed", "padded")
_PADDING = 43


def laid_out(arrays: Arrays, values: Array, layout: str) -> Any:
    if values.ndim < 2:
        return arrays.upload(values)
    if layout == "transposed":
        return arrays.upload(np.ascontiguousarray(values.swapaxes(-1, -2))).swapaxes(-1, -2)
    padding = np.empty((*values.shape[:-1], _PADDING), values.dtype)
    bits(padding)[...] = repeated(INPUT_GUARD, values.itemsize)
    return arrays.upload(np.concatenate([values, padding], axis=-1))[..., : values.shape[-1]]
