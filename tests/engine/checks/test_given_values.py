"""Timed calls see the values that the user gave or drew, and a stale answer is still caught."""

import numpy as np
import pytest
from studykit import write_study
from trustkit import try_study

from kernelstudy import bench
from kernelstudy.variants.calls.functions import CallSampler

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((2, 16, 16), np.float32)
OPERATOR = """
import numpy as np
from kernelstudy import Tensor

INDEPENDENT_ROWS, HARD = ["keys"], {{}}

def inputs(N):
    return {{"keys": Tensor((N,), "{}", values=lambda rng: np.sort(rng.integers(0, 1 << 20, N)))}}

def reference(keys):
    return 3 * keys
"""
KERNELS = """
first = []

def needs_order(keys):
    assert (keys[1:] >= keys[:-1]).all()
    return 3 * keys

def stale(keys):
    first.append(3 * keys)
    return first[0].copy()
"""
STUDY = """
name: keys
ops: [lookup.py]
shapes: [2000]
variants:
  needs_order: {python: k.py:needs_order, arrays: numpy}
  stale: {python: k.py:stale, arrays: numpy}
compare: needs_order/stale
protocol: {blocks: 3, sample_ms: 0.02}
"""


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("from_file", [False, True])
def test_sorted_keys_stay_sorted_in_a_study(tmp_path, dtype, from_file):
    np.save(tmp_path / "keys.npy", np.sort(RNG.integers(0, 1 << 20, 2000)).astype(dtype))
    text = STUDY + ("inputs: {keys: keys.npy}" if from_file else "")
    study = write_study(tmp_path, text, lookup_py=OPERATOR.format(dtype), k_py=KERNELS)
    tried = try_study(study, tmp_path)
    assert tried.passed("needs_order")
    assert tried.fault("stale").cause == "wrong"


@pytest.mark.usefixtures("short_protocol")
def test_every_recorded_sample_of_bench_has_the_callers_own_values(monkeypatch):
    def watched(x):
        is_own.append(np.array_equal(x, X))
        return 2 * x

    def sample(self, calls):
        plain(self, calls)
        return 1e3 * calls if is_own[-1] else 1e-3  # so that a sample of other values stands out

    is_own, plain = [], CallSampler.sample
    monkeypatch.setattr(CallSampler, "sample", sample)
    result = bench({"a": watched, "b": watched}, X)
    records = result._results.run.records[0]
    assert {t for r in records for o in r.cases[0].outcomes for t in o.times_us} == {1e3}
    assert not all(is_own)


def lower_product(lower, w):
    return np.tril(lower) @ w


def by_cholesky(a, w):
    factor = np.linalg.cholesky(a)
    return np.linalg.solve(factor.T, np.linalg.solve(factor, w))


@pytest.mark.usefixtures("short_protocol")
@pytest.mark.parametrize(
    ("relies", "general", "args"),
    [
        (lower_product, np.matmul, (np.tril(X), W)),
        (lambda a: 2 * np.tril(a), lambda a: 2 * a, (np.tril(X),)),
        (by_cholesky, np.linalg.solve, ((X @ X.T + 16 * np.eye(16)), W.astype(float))),
        (lambda a: a - a[0], lambda a: a - a.min(), (np.sort(X.ravel()),)),
        (lambda ids: X[: len(ids)], lambda ids: X[ids], (np.arange(8),)),
        (lambda x, mask: np.tril(x), np.multiply, (X, np.tri(16, dtype=np.float32))),
    ],
)
def test_a_variant_may_rely_on_the_structure_of_its_arguments(relies, general, args):
    assert not bench({"new": relies, "old": general}, *args, reference=general).failures


@pytest.mark.usefixtures("short_protocol")
@pytest.mark.parametrize(
    ("stale", "general", "args"),
    [
        (lambda x, w: x @ W, np.matmul, (X, W)),
        (lambda x: 2 * np.concatenate([X[:8], x[8:]]), lambda x: 2 * x, (X,)),
        (lambda x: X.sum(0), lambda x: x.sum(0), (X,)),
        (lambda x: np.exp(np.sort(X.ravel())), np.exp, (np.sort(X.ravel()),)),
        (lambda ids: X[[3, 1, 4, 1, 5]], lambda ids: X[ids], (np.array([3, 1, 4, 1, 5]),)),
    ],
)
def test_an_answer_that_does_not_follow_an_argument_fails(stale, general, args):
    (failure,) = bench({"new": stale, "old": general}, *args, reference=general).failures
    assert failure.startswith("new:") and "vary=False" in failure
