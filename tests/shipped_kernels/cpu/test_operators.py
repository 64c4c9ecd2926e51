"""Every kernel against the oracle, on timed and hard inputs, between guards, at any alignment."""

import functools
import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from operatorkit import hard_cases, timed_inputs, verify
from shipped_kernels.cpu import cpu_toolchains as tools

from kernelstudy.problems import OPERATORS

ROW_OPS = ("rmsnorm", "layernorm", "softmax", "masked_softmax")
TRAINING = ("cross_entropy", "cross_entropy_grad", "add_rmsnorm", "rmsnorm backward")
OPS = (*ROW_OPS, "swiglu", "gelu_residual", "add_gelu", "rope", "attention", *TRAINING)
STREAMED = tuple(name for name in OPS if name not in ("attention", "cross_entropy"))
MAPPINGS = ("shared_row", "row_per_lane")


@functools.cache
def operator(name):
    op, _, pass_ = name.partition(" ")
    return replace(OPERATORS[op], pass_=pass_) if pass_ else OPERATORS[op]


def problems(op, shape, dtype):
    """The hard inputs, and then other counts of rows, which a build takes at run time."""
    found = [(name, shape, inputs) for name, inputs in hard_cases(op, shape, dtype)]
    if op.name == "attention":
        sizes = [(1, 1), (1, 50), (7, 7), (17, 48), (33, 49), (5, 97)]
        others = [(*shape[:3], queries, keys, *shape[5:]) for queries, keys in sizes]
    else:
        # Past N rows, a causal mask has had every length and begun again.
        others = [(rows, shape[1]) for rows in (*range(1, 18), 33, min(shape[1], 300) + 18)]
    return found + [("timed", s, timed_inputs(op, s, dtype, 1)) for s in (shape, *others)]


def checked_bytes(kernel, cases):
    outputs = kernel.run([(shape, inputs) for _, shape, inputs in cases])
    for (name, shape, inputs), results in zip(cases, outputs, strict=True):
        finding = verify(kernel.op, shape, inputs, *results)
        assert finding.ok, (name, shape, finding)
    return b"".join(x.tobytes() for results in outputs for x in results)


def check(toolchain, name, shape, dtype, **params):
    op = operator(name)
    shape = op.fit(shape)
    kernel = tools.kernel(toolchain, op, shape, dtype, **params)
    return checked_bytes(kernel, problems(op, shape, dtype))


def ragged(name):
    return (2, 4, 2, 19, 61, 21, 37) if name == "attention" else (21, 70)


def random_shape(name, rng):
    if name == "attention":
        key_heads, queries = rng.randint(1, 2), rng.choice((1, 3, 40))
        heads, keys = key_heads * rng.randint(1, 3), queries + rng.randrange(120)
        return (rng.randint(1, 2), heads, key_heads, queries, keys, *rng.sample(range(1, 80), 2))
    return rng.randint(1, 40), int(2 ** rng.uniform(0, 11))


@pytest.mark.parametrize("dtype", tools.DTYPES)
@pytest.mark.parametrize("name", OPS)
def test_the_defaults_are_right_at_a_random_shape(name, dtype):
    check(tools.HOST, name, random_shape(name, random.Random(f"{name} {dtype}")), dtype)


def settings():
    """Each operator under both mappings, with the widths and dtypes in turn."""
    widths, dtypes = itertools.cycle((2, 4, 8, 16, 8)), itertools.cycle(tools.DTYPES)
    return [(*pair, next(widths), next(dtypes)) for pair in itertools.product(OPS, MAPPINGS)]


@pytest.mark.parametrize(("name", "mapping", "width", "dtype"), settings())
def test_on_and_off_agree_bit_for_bit(name, mapping, width, dtype):
    params = {"mapping": mapping, "width": width}
    shape = ragged(name) if name == "attention" else (21, 401)
    on, off = (check(tools.HOST, name, shape, dtype, contiguous=c, **params) for c in (1, 0))
    assert on == off


def streamed():
    """Rows that are shorter than a vector, than a line, than a burst, and longer."""
    columns, dtypes = itertools.cycle((401, 6, 70, 1539, 22)), itertools.cycle(tools.DTYPES)
    return [(name, next(columns), next(dtypes)) for name in (*STREAMED, "rmsnorm", "rope")]


@pytest.mark.parametrize(("name", "columns", "dtype"), streamed())
def test_streaming_changes_no_bit(name, columns, dtype):
    on, off = (check(tools.HOST, name, (21, columns), dtype, width=16, stream=s) for s in (1, 0))
    assert on == off


CACHES = {"ks_cache_bytes": 1 << 25, "ks_own_cache_bytes": 1 << 24}


@pytest.mark.parametrize(
    ("name", "columns", "params"),
    [
        *[(name, 403, {"stream": 1}) for name in ("rmsnorm", "softmax", *TRAINING[1:])],
        ("rmsnorm", 192, {"stream": 1, "grain": 2}),
        ("rmsnorm", 1539, CACHES),
        ("layernorm", 3073, {"stream": 1, "grain": 3}),
        ("rope", 386, {"stream": 1, "grain": 3}),
        ("rope", 416, {"stream": 1}),
    ],
)
@pytest.mark.parametrize(
    "toolchain", [tools.GCC_ZEN, pytest.param(tools.CLANG_ZEN, marks=pytest.mark.long)], ids=str
)
def test_walking_a_row_by_cache_lines_changes_no_bit(toolchain, name, columns, params):
    plain = {key: value for key, value in params.items() if key == "grain"}
    on, off = (check(toolchain, name, (21, columns), "float32", **p) for p in (params, plain))
    assert on == off


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_both_passes_in_one_call_are_right_on_several_threads(mapping):
    check(tools.HOST, "rmsnorm both", (203, 37), "float32", threads=3, grain=20, mapping=mapping)


def other_builds():
    rng = random.Random(1)
    for turn, toolchain in enumerate(tools.OTHERS):
        names = ("layernorm",) if toolchain is tools.PLAIN else OPS
        for index, name in enumerate(names, turn):
            if name in ("swiglu", "gelu_residual", "add_gelu") and index % 3:
                continue  # they differ only in one line of arithmetic
            params = {"mapping": MAPPINGS[index % 2], "width": rng.choice((2, 4, 8, 16))}
            params |= {"stream": rng.choice((0, 1))}
            shape, dtype = random_shape(name, rng), rng.choice(tools.DTYPES)
            yield pytest.param(toolchain, name, shape, dtype, params, id=f"{toolchain}-{name}")


@pytest.mark.parametrize(("toolchain", "name", "shape", "dtype", "params"), list(other_builds()))
@pytest.mark.long
def test_other_compilers_and_instruction_sets_are_right(toolchain, name, shape, dtype, params):
    check(toolchain, name, shape, dtype, **params)


@pytest.mark.parametrize("name", (*ROW_OPS, "add_gelu", "rope", *TRAINING))
def test_a_width_of_one_is_right(name):
    check(tools.HOST, name, (21, 1), "float32")


@pytest.mark.parametrize(
    ("name", "columns", "dtype"),
    [
        ("layernorm", 11, "float16"),
        ("masked_softmax", 5, "float32"),
        ("rope", 6, "bfloat16"),
        ("add_rmsnorm", 7, "float32"),
        ("rmsnorm backward", 9, "bfloat16"),
    ],
)
def test_a_row_shorter_than_its_vector_is_right(name, columns, dtype):
    check(tools.HOST, name, (21, columns), dtype, mapping="shared_row", width=16)


@pytest.mark.parametrize(
    ("name", "mapping"),
    [("rmsnorm", "row_per_lane"), ("layernorm", "shared_row"), ("softmax", "shared_row")],
)
def test_a_million_equal_terms_do_not_drift(name, mapping):
    op, shape = OPERATORS[name], (2, 1_000_003)
    inputs = [array.copy() for array in timed_inputs(op, shape, "float32", 1)]
    inputs[0][1], inputs[0][1, 0] = 0.1, 0.7
    kernel = tools.kernel(tools.HOST, op, shape, "float32", mapping=mapping)
    ((output,),) = kernel.run([(shape, inputs)])
    # The bound allows for a plain running sum; a sum in runs must do far better.
    assert verify(op, shape, inputs, output).worst < 0.1


@pytest.mark.parametrize("name", ("layernorm", "softmax"))
def test_a_nan_spoils_its_own_row_and_no_other(name):
    op, shape = OPERATORS[name], (9, 23)
    clean = [array.copy() for array in timed_inputs(op, shape, "bfloat16", 1)]
    clean[0][::2] += 50
    spoiled = [array.copy() for array in clean]
    spoiled[0][3, 5] = np.nan
    kernel = tools.kernel(tools.HOST, op, shape, "bfloat16")
    expected, got = (
        o.astype(np.float32) for (o,) in kernel.run([(shape, clean), (shape, spoiled)])
    )
    expected[3] = np.nan
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("name", "shape", "params"),
    [
        ("layernorm", (2003, 131), {}),
        ("masked_softmax", (2003, 131), {}),
        ("swiglu", (2003, 131), {}),
        ("attention", (1, 4, 2, 99, 203, 24, 24), {}),
        ("softmax", (203, 19), {"grain": 5}),
        ("swiglu", (203, 3), {"grain": 1}),
        ("swiglu", (203, 3), {"grain": 1, "stream": 1}),
        ("add_rmsnorm", (2003, 131), {"stream": 1}),
        ("cross_entropy_grad", (203, 19), {"grain": 5, "stream": 1}),
        ("masked_softmax", (203, 19), {"grain": "1/8"}),
        ("swiglu", (203, 3), {"grain": "1/64"}),
        ("attention", (1, 4, 2, 99, 203, 24, 24), {"grain": "1/4"}),
        ("attention", (1, 4, 2, 99, 203, 24, 24), {"grain": 7}),
    ],
)
def test_threads_and_grain_change_no_bit(name, shape, params):
    tools.require(tools.HOST)
    if not tools.has_openmp(tools.HOST):
        pytest.skip("the compiler has no OpenMP")
    op = OPERATORS[name]
    cases = [("timed", shape, timed_inputs(op, shape, "float32", 1))]
    serial = tools.kernel(tools.HOST, op, shape, "float32")
    threaded = tools.kernel(tools.HOST, op, shape, "float32", threads=3, **params)
    assert checked_bytes(serial, cases) == checked_bytes(threaded, cases)
