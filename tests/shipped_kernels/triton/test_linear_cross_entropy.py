"""The Triton linear_cross_entropy is within the oracle's bounds, however it takes its chunks."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from shipped_kernels.triton.linear_checks import check_both_passes, check_forward

from kernelstudy.model.dtypes import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("classes", "chunk"), [(131, 5), (128, 2), (7, None)])
def test_both_passes_are_within_the_bound(on_device, dtype, classes, chunk):
    on_device(check_both_passes, (17, 24, classes), dtype, chunk, False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_inputs_are_within_the_bound(on_device, dtype):
    on_device(check_both_passes, (17, 24, 131), dtype, None, True)


def test_the_forward_pass_fills_its_output(on_device):
    on_device(check_forward, (5, 24, 131))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("chunk", [40, 16])
def test_a_real_vocabulary_is_within_the_bound(card, dtype, chunk):
    check_both_passes((130, 64, 50257), dtype, chunk, False, "cuda")
