from functools import partial

import numpy as np
import pytest
import torch

from kernelstudy.method.checksum import checksum, digest, input_digest
from kernelstudy.model.arrays import moved_to
from kernelstudy.model.dtypes import TENSOR_DTYPES, narrowed
from kernelstudy.model.problem import Operand, reader

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
VALUES = np.random.default_rng(0).uniform(0, 100, 50_001)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]
)
def test_numpy_and_torch_agree_in_every_dtype(device):
    for dtype in TENSOR_DTYPES:
        for size in (0, 1, 4000, 50_001):
            values = narrowed(VALUES[:size], dtype)
            assert checksum(values) == checksum(moved_to(values, device))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_signs_places_lengths_and_single_elements_all_count(dtype):
    def changed(place):
        return np.where(np.arange(len(VALUES)) == place, 200, VALUES)

    blocks_swapped = np.concatenate([VALUES[4000:8000], VALUES[:4000], VALUES[8000:]])
    others = [-VALUES[:-1], VALUES[:-1], VALUES[::-1], blocks_swapped, np.append(VALUES, 0)]
    all_of_them = [VALUES, *others, *map(changed, (0, 15_999, 16_000, 50_000))]
    assert len({checksum(narrowed(values, dtype)) for values in all_of_them}) == len(all_of_them)


@pytest.mark.parametrize("rule", [1, 2])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int64"])
@pytest.mark.parametrize("size", [0, 3, 1_000_000, 2_004_001])
def test_an_input_that_is_read_in_pieces_has_the_digest_of_the_whole(rule, dtype, size):
    values, operand = narrowed(np.resize(VALUES, size), dtype), Operand("x", (size,), dtype)
    assert input_digest(rule, operand, partial(reader([values]), 0)) == digest(rule, values)
