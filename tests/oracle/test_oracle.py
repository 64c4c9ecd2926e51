"""The oracle against plain Python, and its bounds from both sides."""

import math
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from operatorkit import hard_cases, leeway_for, oracle_of, output_shape, timed_inputs, verify

from kernelstudy.method.seeded import PERIOD, values
from kernelstudy.model.dtypes import DTYPES, bits, numpy_dtype, ulp
from kernelstudy.model.problem import Operand, Problem, Source
from kernelstudy.oracle.inputs import Inputs, seeded_input
from kernelstudy.problems import OPERATORS

# test_training_operators.py has those with labels, or with several results. The ragged ones
# are in test_ragged.py.
ELSEWHERE = ("cross_entropy", "linear", "add_rms", "ragged")
PLAIN_FLOATS = {name: op for name, op in OPERATORS.items() if not name.startswith(ELSEWHERE)}
every_operator = pytest.mark.parametrize("op", PLAIN_FLOATS.values(), ids=PLAIN_FLOATS)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)


def softmax(row):
    terms = [math.exp(value - max(row)) for value in row]
    return [term / math.fsum(terms) for term in terms]


def gelu(z):
    return z / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


def dot(a, b):
    return math.fsum(i * j for i, j in zip(a, b, strict=True))


def normalized(row, w):
    return [v / math.sqrt(dot(row, row) / len(row) + 1e-5) * w[i] for i, v in enumerate(row)]


def layernorm(r, x, w, b):
    mean = math.fsum(x[r]) / len(w)
    return [v + b[i] for i, v in enumerate(normalized([v - mean for v in x[r]], w))]


def masked_softmax(r, x):
    seen = r % len(x[r]) + 1
    return softmax(x[r][:seen]) + [0] * (len(x[r]) - seen)


def rope(r, x, cos, sin):
    half = len(cos[r])
    turned = [complex(x[r][i], x[r][half + i]) * complex(cos[r][i], sin[r][i]) for i in range(half)]
    return [z.real for z in turned] + [z.imag for z in turned]


def attention(b, q, k, v):
    out = []
    for h, queries in enumerate(q[b]):
        keys, held = (a[b][h // (len(q[b]) // len(k[b]))] for a in (k, v))
        for i, query in enumerate(queries):
            seen = i + len(keys) - len(queries) + 1
            p = softmax([dot(query, key) / math.sqrt(len(query)) for key in keys[:seen]])
            out += [dot(p, column) for column in zip(*held[:seen], strict=True)]
    return out


def each(function):
    return lambda r, x, y: list(map(function, x[r], y[r]))


PLAIN = {
    "rmsnorm": lambda r, x, w: normalized(x[r], w),
    "layernorm": layernorm,
    "softmax": lambda r, x: softmax(x[r]),
    "masked_softmax": masked_softmax,
    "swiglu": each(lambda x, u: x * (1 + math.tanh(x / 2)) / 2 * u),
    "gelu_residual": each(lambda x, u: gelu(x) + u),
    "add_gelu": each(lambda x, y: gelu(x + y)),
    "rope": rope,
    "attention": attention,
}


def shape_of(op, rows, width):
    return (2, 4, 2, rows, rows + width, 8, 5) if op.name == "attention" else op.fit((rows, width))


def exact(op, shape, inputs):
    found = oracle_of(op, shape, inputs)
    (expected,) = found.expect(found.rows(range(found.problem.rows)))
    return expected.exact.reshape(output_shape(op, shape))


def all_cases(op, shape, dtype):
    return [("timed", timed_inputs(op, shape, dtype, 1)), *hard_cases(op, shape, dtype)]


def assert_plain(op, shape, inputs):
    lists = [array.astype(np.float64).tolist() for array in inputs]
    plain = np.ravel([PLAIN[op.name](r, *lists) for r in range(shape[0])])
    np.testing.assert_allclose(exact(op, shape, inputs).ravel(), plain, rtol=1e-9, atol=1e-10)


@every_operator
@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(rows=st.integers(1, 9), width=st.integers(1, 20), dtype=st.sampled_from(list(DTYPES)))
def test_the_oracle_agrees_with_plain_python_at_any_shape(op, rows, width, dtype):
    shape = shape_of(op, rows, width)
    assert_plain(op, shape, timed_inputs(op, shape, dtype, 1))


@every_operator
def test_the_oracle_agrees_with_plain_python_on_hard_inputs(op):
    shape = shape_of(op, 8, 13)
    for _, inputs in hard_cases(op, shape, "float32"):
        assert_plain(op, shape, inputs)


@every_operator
def test_chunks_find_the_first_bad_element(op, monkeypatch):
    monkeypatch.setattr("kernelstudy.oracle.memory._HOST_CHUNK", 30)
    shape = shape_of(op, 11, 7)
    inputs = timed_inputs(op, shape, "float32", 1)
    output = exact(op, shape, inputs).astype(np.float32)
    assert verify(op, shape, inputs, output).ok
    output.flat[50], output.flat[-1] = 99, np.nan
    finding = verify(op, shape, inputs, output)
    assert (finding.first.index, finding.first.got) == (np.unravel_index(50, output.shape), "99")
    assert (finding.wrong, finding.checked) == (2, output.size)
    assert finding.worst == math.inf


def in_torch(op, shape, inputs):
    import torch

    dtype = inputs[0].dtype
    tensors = [torch.from_numpy(bits(a)).view(getattr(torch, dtype.name)) for a in inputs]
    out = op.form("torch")(torch, shape, dtype.name)(*tensors).contiguous()
    return out.view(torch.int32 if dtype.itemsize == 4 else torch.int16).numpy().view(dtype)


def in_mlx(op, shape, inputs):
    import mlx.core as mx

    dtype = inputs[0].dtype
    arrays = [mx.array(bits(a)).view(getattr(mx, dtype.name)) for a in inputs]
    out = op.form("mlx")(mx, shape, dtype.name)(*arrays)
    return np.array(out.view(mx.int32 if dtype.itemsize == 4 else mx.int16)).view(dtype)


@every_operator
@every_dtype
@pytest.mark.parametrize(
    ("peer", "run"), [("torch", in_torch), ("mlx", in_mlx)], ids=["torch", "mlx"]
)
def test_a_peer_in_float32_is_within_the_bounds_on_every_class(op, dtype, peer, run):
    if not find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    for shape in (shape_of(op, 17, 65), shape_of(op, 16, 1025)):
        for name, inputs in all_cases(op, shape, dtype):
            single = run(op, shape, [array.astype(np.float32) for array in inputs])
            finding = verify(op, shape, inputs, single.astype(numpy_dtype(dtype)))
            assert finding.ok, (shape, name, finding)


@every_operator
@every_dtype
@pytest.mark.parametrize(
    ("peer", "run"), [("torch", in_torch), ("mlx", in_mlx)], ids=["torch", "mlx"]
)
def test_a_peers_plain_form_is_at_worst_inexact_but_a_mistake_is_not(op, dtype, peer, run):
    if not find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    for shape in (shape_of(op, 17, 65), shape_of(op, 64, 1025)):
        inputs = timed_inputs(op, shape, dtype, 1)
        leeway, plain = leeway_for(op, shape, inputs), run(op, shape, inputs)
        assert verify(op, shape, inputs, plain).is_within(leeway), shape
        with_nan = plain.copy()
        with_nan.flat[-1] = np.nan
        for wrong in (np.zeros_like(plain), np.roll(plain, 1), with_nan):
            assert not verify(op, shape, inputs, wrong).is_within(leeway)


def test_a_layernorm_may_merge_the_mean_of_a_short_tail_with_that_of_the_rest():
    op, shape = OPERATORS["layernorm"], (64, 4097)
    for name, (x, w, b) in all_cases(op, shape, "float32"):
        tail, rest = x[:, -1:], x[:, :-1].mean(axis=1, keepdims=True)
        centred = x - (tail + (rest - tail) * np.float32(4096 / 4097))
        output = centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5) * w + b
        assert verify(op, shape, [x, w, b], output).ok, name


@every_operator
@pytest.mark.parametrize("width", [65, 4097])
def test_even_one_rounding_to_float16_fails_as_float32(op, width):
    shape = shape_of(op, 4, width)
    inputs = timed_inputs(op, shape, "float32", 1)
    rounded = exact(op, shape, inputs).astype(np.float16).astype(np.float32)
    assert not verify(op, shape, inputs, rounded).ok


@every_operator
@every_dtype
def test_zeros_a_dropped_tail_and_a_small_bias_fail(op, dtype):
    shape = shape_of(op, 70, 65)
    inputs = timed_inputs(op, shape, dtype, 1)
    right = exact(op, shape, inputs)
    tailless = np.where(np.arange(right.shape[-1]) < right.shape[-1] - 1, right, 0)
    biased = right * {"float32": 1.0001, "float16": 1.01, "bfloat16": 1.05}[dtype]
    assert verify(op, shape, inputs, right.astype(numpy_dtype(dtype))).ok
    for wrong in (right * 0, tailless, biased):
        assert not verify(op, shape, inputs, wrong.astype(numpy_dtype(dtype))).ok


def test_zeros_fail_as_a_very_wide_softmax():
    op, shape = OPERATORS["softmax"], (1, 400_000)
    inputs = timed_inputs(op, shape, "float32", 1)
    assert not verify(op, shape, inputs, np.zeros(shape, np.float32)).ok


def test_a_masked_column_must_be_exactly_zero():
    op, shape = OPERATORS["masked_softmax"], (4, 7)
    inputs = timed_inputs(op, shape, "float32", 1)
    output = exact(op, shape, inputs).astype(np.float32)
    output[1, 5] = 1e-44
    assert verify(op, shape, inputs, output).first.index == (1, 5)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_ulp_is_numpys_spacing(dtype):
    points = np.array([0, 1e-7, 0.3, 1, 1.5, 2, 1000], dtype)
    assert (ulp(points.astype(np.float64), dtype) == np.spacing(points)).all()


def test_seeded_inputs_are_normal_and_never_change():
    pool = values("float32", range(PERIOD + 5), 1, 0)
    assert abs(pool.mean()) < 0.01 and abs(pool.std() - 1) < 0.01
    assert (values("float32", range(PERIOD - 3, PERIOD + 5), 1, 0) == pool[-8:]).all()
    assert int(bits(pool).sum(dtype=np.int64)) == -17492339921000


@pytest.mark.parametrize("source", [Source(), Source("uniform", -2.0, 3.0)])
def test_an_input_has_the_same_values_however_it_is_read(source):
    x = Operand("x", (PERIOD + 9,), "bfloat16", "input", source)
    problem = Problem("", x.shape, x.dtype, (x,), ())
    read, whole = Inputs(problem).reader(7), bits(seeded_input(problem, 7, 0))
    for span in (range(5, 99), range(PERIOD - 4, PERIOD + 9), range(3, PERIOD + 9)):
        assert np.array_equal(bits(read(0, span)), whole[span.start : span.stop])
