"""A factor that is stored in float16 may round to a subnormal, but may not be flushed to zero."""

from dataclasses import replace

import numpy as np
import pytest
from operatorkit import timed_inputs, verify

from kernelstudy.problems import OPERATORS


def rounded(values):
    return values.astype(np.float16).astype(np.float32)


def flushed(values):
    return np.where(abs(values) < 2.0**-14, 0, rounded(values))


def passes(op, shape, inputs, kernel, store):
    results = kernel(store, *(x.astype(np.float32) for x in inputs))
    return verify(op, shape, inputs, *(x.astype(np.float16) for x in results)).ok


def test_attention_may_store_subnormal_probabilities():
    def kernel(store, q, k, v):
        scores = q @ k.swapaxes(2, 3) / 8
        p = np.exp(scores - scores.max(3, keepdims=True))
        return [store(p) @ v / p.sum(3, keepdims=True)]

    op, shape = OPERATORS["attention"], (1, 4, 4, 1, 512, 64, 64)
    q, k, v = inputs = timed_inputs(op, shape, "float16", 1)
    q[:, :, 0], v[:, :, 0] = 2 * k[:, :, 0], 0  # the first key dominates, and adds nothing
    assert passes(op, shape, inputs, kernel, rounded)
    assert not passes(op, shape, inputs, kernel, flushed)


@pytest.mark.parametrize("result", ["output", "dx", "dw"])
def test_rmsnorm_may_store_a_subnormal_factor(result):
    def kernel(store, x, w, dy):
        gain = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
        z, g = x * gain, store(dy * w) if result == "dx" else dy * w
        output = (store(z) if result == "output" else z) * w
        dw = ((store(z) if result == "dw" else z) * dy).sum(0)
        return output, gain * (g - z * (g * z).mean(1, keepdims=True)), dw

    op, shape = replace(OPERATORS["rmsnorm"], pass_="both"), (1, 256)
    x, w, dy = inputs = timed_inputs(op, shape, "float16", 1)
    if result == "dx":  # dy * w is subnormal, and the gain is 316
        x[...], dy[...] = 0, dy * 3e-5
    else:  # half of the normalized values are subnormal, and meet large factors
        x[:, ::2], w[::2], dy[:, ::2] = x[:, ::2] * 1e-5, 30, 30
    assert passes(op, shape, inputs, kernel, rounded)
    assert not passes(op, shape, inputs, kernel, flushed)


@pytest.mark.parametrize("pass_", ["forward", "backward"])
def test_swiglu_may_store_a_subnormal_silu(pass_):
    def kernel(store, x, u, dy=None):
        sigmoid = 1 / (1 + np.exp(-x))
        silu = store(x * sigmoid)
        return [silu * u] if dy is None else [dy * u * sigmoid * (1 + x * (1 - sigmoid)), dy * silu]

    op, shape = replace(OPERATORS["swiglu"], pass_=pass_), (2, 256)
    inputs = timed_inputs(op, shape, "float16", 1)
    inputs[0][...] -= 15  # silu(-15) is -4.6e-6
    inputs[-1][...] *= 30
    assert passes(op, shape, inputs, kernel, rounded)
    assert not passes(op, shape, inputs, kernel, flushed)
