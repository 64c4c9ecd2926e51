"""What the oracle of linear_cross_entropy passes, and which faults of a kernel it finds."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from operatorkit import hard_cases, oracle_of, timed_inputs

from kernelstudy.model.dtypes import DTYPES, narrowed, widened
from kernelstudy.problems import OPERATORS
from kernelstudy.problems.shipped import linear_cross_entropy

OPERATOR, SHAPE = replace(OPERATORS["linear_cross_entropy"], pass_="both"), (40, 32, 131)


def solve(inputs, fault=None):
    """As a kernel does it: in float32, with the logits and their gradient in the storage type."""
    dtype = inputs[0].dtype
    x, w, labels, dloss = (a if a.dtype.kind == "i" else a.astype(np.float32) for a in inputs)
    counted = (labels >= 0)[:, None] | (fault == "counts_ignored")
    onehot = np.arange(len(w)) == labels[:, None]
    logits = (x @ w.T).astype(dtype).astype(np.float32)
    shifted = logits - (0 if fault == "no_maximum" else logits.max(1, keepdims=True))
    terms = np.exp(shifted)
    if fault == "drops_last_classes":
        terms[:, 128:] = 0
    total = terms.sum(1, keepdims=True)
    if fault == "sums_padding":
        total += 61 * np.exp(-logits.max(1, keepdims=True))
    loss = (np.log(total) * counted).sum() - shifted[onehot].sum()
    dlogits = (terms / total - onehot) * counted * (1 if fault == "unscaled" else dloss)
    dlogits = dlogits.astype(dtype).astype(np.float32)
    rows = slice(32 if fault == "last_chunk_only" else 0, None)
    gradients = dlogits @ w, dlogits[rows].T @ x[rows]
    return [np.float32([loss]), *(narrowed(widened(g), dtype.name).ravel() for g in gradients)]


def failed(dtype, fault):
    cases = [("timed", timed_inputs(OPERATOR, SHAPE, dtype, 1))]
    cases += hard_cases(OPERATOR, SHAPE, dtype)
    with np.errstate(all="ignore"):
        return {
            name
            for name, inputs in cases
            if not oracle_of(OPERATOR, SHAPE, inputs).verify([solve(inputs, fault)])[0].ok
        }


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_kernel_that_stores_its_logits_passes(dtype):
    assert failed(dtype, None) == set()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("fault", "found_by"),
    [
        ("counts_ignored", "ignored"),
        ("no_maximum", "large"),
        ("drops_last_classes", "timed"),
        ("sums_padding", "timed"),
        ("unscaled", "timed"),
        ("last_chunk_only", "timed"),
    ],
)
def test_a_planted_fault_fails(dtype, fault, found_by):
    assert found_by in failed(dtype, fault)


def test_the_sums_are_judged_across_the_oracles_chunks():
    inputs = timed_inputs(OPERATOR, SHAPE, "bfloat16", 1)
    with mock.patch("kernelstudy.oracle.exact.chunk_rows", lambda problem, device: 7):
        candidates = [solve(inputs), solve(inputs, "last_chunk_only")]
        right, wrong = oracle_of(OPERATOR, SHAPE, inputs).verify(candidates)
    assert right.ok
    assert list(wrong.excess) == ["dw"]


@pytest.mark.parametrize("pass_", ["forward", "backward", "both"])
def test_blocks_of_rows_give_the_same_values_and_bounds(monkeypatch, pass_):
    operator = replace(OPERATOR, pass_=pass_)
    oracle = oracle_of(operator, SHAPE, timed_inputs(operator, SHAPE, "bfloat16", 1))
    rows = oracle.rows(range(SHAPE[0]))
    whole = oracle.expect(rows)
    monkeypatch.setattr(linear_cross_entropy, "_MOST_LOGITS", 7 * SHAPE[2])
    with mock.patch.object(
        linear_cross_entropy, "_logits", wraps=linear_cross_entropy._logits
    ) as f:
        blocked = oracle.expect(rows)
    assert [len(call.args[0]) for call in f.call_args_list] == [7] * 5 + [5]
    for one, other in zip(whole, blocked, strict=True):
        np.testing.assert_allclose(other.exact, one.exact, rtol=1e-9, atol=1e-15)
        np.testing.assert_allclose(other.bound, one.bound, rtol=1e-9)
