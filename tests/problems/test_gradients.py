"""The shipped operators' gradients: exact by torch's float64 autograd, and bounded both ways."""

from dataclasses import replace

import numpy as np
import pytest
from operatorkit import hard_cases, leeway_for, oracle_of, timed_inputs

from kernelstudy.model.dtypes import DTYPES, narrowed, widened
from kernelstudy.model.problem import arguments
from kernelstudy.oracle.measured.call import Call
from kernelstudy.problems import OPERATORS

torch = pytest.importorskip("torch")
from kernelstudy.oracle.measured import of_torch  # noqa: E402

NAMES = [name for name in OPERATORS if name != "cross_entropy_grad"]


def case(name, pass_="both", **scalars):
    shapes = {"attention": (1, 4, 2, 9, 21, 16, 8), "linear_cross_entropy": (19, 24, 130)}
    shape = shapes.get(name, (19, 130))
    return replace(OPERATORS[name], pass_=pass_, scalars=scalars), shape


def by_autograd(op, shape, inputs, run=of_torch.evaluate):
    problem = op.problem(shape, inputs[0].dtype.name)
    form = op.form("torch")(torch, shape, problem.dtype)
    seen = len(problem.forward_inputs)
    given = [*arguments(inputs[:seen], problem.scalars), *inputs[seen:]]
    return run(of_torch.differentiated(form, problem), Call(given, problem.mutated))


def finding(op, shape, inputs, results):
    return oracle_of(op, shape, inputs).verify([[part.reshape(-1) for part in results]])[0]


@pytest.mark.parametrize("name", NAMES)
def test_the_exact_gradients_are_those_of_autograd_in_float64(name):
    op, shape = case(name, eps=0.25)
    inputs = timed_inputs(op, shape, "float32", 1)
    judge = oracle_of(op, shape, inputs)
    expected = judge.expect(judge.rows(range(judge.problem.rows)))
    for one, found in zip(expected, by_autograd(op, shape, inputs, of_torch.measure), strict=True):
        np.testing.assert_allclose(one.exact, found.exact.ravel(), 1e-10, 1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_eager_torch_is_at_worst_inexact_and_a_wrong_gradient_fails(name, dtype):
    op, shape = case(name, "backward")
    inputs = timed_inputs(op, shape, dtype, 1)
    honest = by_autograd(op, shape, inputs)
    leeway = {} if dtype == "float32" else leeway_for(op, shape, inputs)
    assert finding(op, shape, inputs, honest).is_within(leeway)
    off = {"float32": 1.0002, "float16": 1.02, "bfloat16": 1.15}[dtype]
    for place, output in enumerate(op.problem(shape, dtype).outputs):
        for factor in (0, off):
            wrong = list(honest)
            wrong[place] = narrowed(widened(honest[place]) * factor, dtype)
            assert output.name in finding(op, shape, inputs, wrong).excess


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_float32_arithmetic_passes_on_hard_inputs(name, dtype):
    op, shape = case(name, "backward")
    for hard, inputs in hard_cases(op, shape, dtype):
        single = [x if x.dtype.kind == "i" else x.astype(np.float32) for x in inputs]
        results = [narrowed(part, dtype) for part in by_autograd(op, shape, single)]
        assert finding(op, shape, inputs, results).fault(hard) is None


@pytest.mark.parametrize("name", NAMES)
def test_float16_passed_off_as_float32_fails(name):
    op, shape = case(name, "backward")
    inputs = timed_inputs(op, shape, "float32", 1)
    rounded = [x if x.dtype.kind == "i" else x.astype(np.float16).astype(x.dtype) for x in inputs]
    assert not finding(op, shape, inputs, by_autograd(op, shape, rounded)).ok


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_weights_gradient_is_summed_over_chunks_and_misses_no_row(monkeypatch, dtype):
    monkeypatch.setattr("kernelstudy.oracle.memory._HOST_CHUNK", 1 << 14)
    op, shape = case("rmsnorm", "backward")[0], (1001, 257)
    x, w, dy = inputs = timed_inputs(op, shape, dtype, 1)
    dx, dw = by_autograd(op, shape, inputs)
    assert finding(op, shape, inputs, [dx, dw]).ok
    short = by_autograd(op, (1000, 257), [x[:-1], w, dy[:-1]])[1]
    assert finding(op, shape, inputs, [dx, short]).first.tensor == "dw"
    judge = oracle_of(op, shape, inputs)
    assert judge.expect_at(1, range(200, 257)).judge(dw[200:]).checked == 57
    assert not judge.expect(judge.rows(range(5)))[1].span
