"""Bounds from a NumPy reference alone."""

import numpy as np
import pytest
from operatorkit import wrong_elements

from kernelstudy.method.seeded import values
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call

FLOATS = ("float32", "float16", "bfloat16")


def normal(dtype, *shapes):
    return [values(dtype, range(np.prod(s)), "x", i).reshape(s) for i, s in enumerate(shapes)]


def measure(reference, arguments, *dtypes):
    call = Call(arguments)
    return of_numpy.measure(reference, call, dtypes, of_numpy.evaluate(reference, call))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_the_bound_does_not_grow_where_nothing_is_summed():
    (short,), (long,) = (measure(sigmoid, normal("float32", n), "float32") for n in (512, 1 << 18))
    assert long.bound.mean() < 1.2 * short.bound.mean() < 1e-6


@pytest.mark.parametrize("rectify", [lambda y: np.maximum(y, 0), lambda y: np.tril(y, -1)])
def test_the_bound_does_not_collapse_where_half_the_output_is_zero(rectify):
    a, b = normal("float32", (64, 1024), (1024, 64))
    (output,) = measure(lambda a, b: rectify(a @ b), [a, b], "float32")
    looped = np.add.accumulate(a[:, None] * b.T, -1)[..., -1]
    assert not wrong_elements(output, rectify(a @ b))
    assert not wrong_elements(output, rectify(looped))
    assert wrong_elements(output, rectify(a.astype(np.float16).astype(np.float32) @ b))


@pytest.mark.parametrize("shape", [(1, 20_000), (64, 2000)])
def test_a_plain_loop_over_terms_of_one_sign_passes_and_one_in_float16_fails(shape):
    (x,) = normal("float32", shape)
    (output,) = measure(lambda x: (x * x).sum(1), [x], "float32")
    assert not wrong_elements(output, np.add.accumulate(x * x, 1)[:, -1])
    assert wrong_elements(output, np.add.accumulate(x * x, 1, np.float16)[:, -1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("stored", ["int8", "float32"])
def test_a_value_at_a_step_may_flip_but_truncation_fails(dtype, stored):
    def scaled(x):
        return x * (127 / np.abs(x).max(1, keepdims=True))

    (x,) = normal(dtype, (64, 2048))
    (output,) = measure(lambda x: np.rint(scaled(x)), [x], stored)
    single = x.astype(np.float32)
    assert not wrong_elements(
        output, np.rint(single / (np.abs(single).max(1, keepdims=True) / 127))
    )
    assert wrong_elements(output, np.trunc(scaled(single)))


def test_labels_that_are_stored_as_floats_are_not_nudged():
    (x,), labels = normal("float32", (8, 300)), np.arange(8, dtype=np.float32)[:, None] * 37
    (output,) = measure(lambda x, y: x - (np.arange(300) == y), [x, labels], "float32")
    assert output.bound.max() < 1e-5


def test_nan_and_infinity_must_be_matched_and_spoil_no_other_bound():
    x = np.array([-1.5, 0, 2.5, 3.5], np.float32)
    (output,) = measure(np.log, [x], "float32")
    assert not wrong_elements(output, np.array([np.nan, -np.inf, *np.log(x[2:])]))
    assert wrong_elements(output, np.array([0, np.inf, np.nan, np.log(3.5001)])) == 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_mask_that_is_added_does_not_loosen_the_other_bounds(dtype):
    (x,), mask = normal(dtype, (32, 32)), np.triu(np.full((32, 32), -1e9, np.float32), 1)
    (output,) = measure(lambda x, mask: x / 3 + mask, [x, mask], dtype)
    assert not wrong_elements(output, (x.astype(np.float32) / 3 + mask).astype(x.dtype))
    assert wrong_elements(output, mask) > 0.9 * (mask == 0).sum()


def test_a_function_of_integers_is_exact():
    (output,) = measure(np.cumsum, [np.arange(100)], "int64")
    assert output.exact[-1] == 4950 and not output.bound.any()
