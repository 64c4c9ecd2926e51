"""Each test runs in the simulator and, marked `metal`, on an Apple GPU."""

from functools import partial

import numpy as np
import pytest
from shipped_kernels.metal.metal_checks import check, check_hard, load, mx, to_mlx

pytestmark = pytest.mark.usefixtures("gpu")

ROWS = ["softmax", "masked_softmax", "rmsnorm", "layernorm"]
ELEMENTWISE = ["add_gelu", "gelu_residual", "swiglu", "rope"]
LOOPED = [
    ("softmax", "two_pass"),
    ("softmax", "three_pass"),
    ("masked_softmax", "two_pass"),
    ("masked_softmax", "three_pass"),
    ("rmsnorm", "two_pass"),
    ("layernorm", "three_pass"),
]
DTYPES = ["float32", "float16", "bfloat16"]


@pytest.mark.parametrize("name", ROWS + ELEMENTWISE)
def test_defaults_are_right_at_every_width(name):
    kernel = load(name)
    edges = [(3, width) for width in (255, 256, 257, 1023, 1024, 1025, 4096, 4097)]
    for shape in [(1, 1), (4, 7), (4, 200), (7, 333), (33, 128), *edges, (2, 32000), (1, 100003)]:
        check(name, kernel, shape)


@pytest.mark.parametrize("name", ["softmax", "layernorm"])
def test_a_sum_over_a_million_columns_keeps_its_accuracy(name):
    check(name, load(name), (1, 1000003))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ROWS + ELEMENTWISE)
def test_defaults_pass_the_hard_inputs(name, dtype):
    check_hard(name, load(name), (8, 333), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "form"), LOOPED)
def test_looped_forms_pass_the_hard_inputs(name, form, dtype):
    check_hard(name, partial(load(name), form=form, threads=64), (6, 1031), dtype)


@pytest.mark.parametrize("form", ["registers", "two_pass", "three_pass"])
def test_the_mask_crosses_every_column_and_wraps(form):
    check("masked_softmax", partial(load("masked_softmax"), form=form, threads=32), (140, 133))


@pytest.mark.parametrize("form", ["registers", "two_pass", "three_pass"])
def test_every_size_of_threadgroup_reduces_a_row(form):
    for threads in (32, 64, 128, 256, 512, 1024):
        kernel = partial(load("softmax"), form=form, threads=threads)
        check("softmax", kernel, (2, 9))
        check("softmax", kernel, (2, 4 * threads - 1))


def test_one_simd_group_holds_the_widest_row():
    check("softmax", partial(load("softmax"), form="registers", threads=32), (2, 4096))


@pytest.mark.parametrize("name", ["add_gelu", "gelu_residual"])
def test_fast_tanh_passes_the_hard_inputs(name):
    check_hard(name, partial(load(name), tanh="fast"), (4, 333), "float32")


@pytest.mark.parametrize("name", ["add_gelu", "rope"])
@pytest.mark.parametrize("n_per", [1, 16])
def test_the_last_thread_takes_what_is_left(name, n_per):
    for width in (30, 32, 34, 1026):
        check(name, partial(load(name), n_per=n_per, threads=32), (3, width))


@pytest.mark.parametrize("name", ROWS + ELEMENTWISE)
def test_strided_inputs_are_not_read_as_contiguous(name):
    def transposed(array):
        return mx.contiguous(to_mlx(array).T).T

    def padded(array):
        padding = [(0, 0)] * (array.ndim - 1) + [(0, 43)]
        return mx.pad(to_mlx(array), padding, constant_values=mx.nan)[..., : array.shape[-1]]

    for layout in (transposed, padded):
        check(name, load(name), (10, 257), layout=layout)


@pytest.mark.parametrize(("name", "bias"), [("rmsnorm", 0), ("layernorm", 1)])
def test_a_norm_takes_its_epsilon(name, bias):
    inputs = [[[3, -3]], [1, 1], *[[0, 0]] * bias]
    output = load(name)(*(to_mlx(np.array(x, np.float32)) for x in inputs), eps=16)
    np.testing.assert_allclose(output, [[0.6, -0.6]], 1e-6)
