import numpy as np
import pytest

from kernelstudy.method.accuracy import accuracy_of
from kernelstudy.method.judging import Finding
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import Fault

EXACT = np.random.default_rng(0).standard_normal(50_000) * np.geomspace(1, 100, 50_000)
Y, Z = (Operand(name, EXACT.shape, "float32", "output") for name in "yz")


def test_the_error_is_that_of_the_worst_result():
    accuracy = accuracy_of(Y, EXACT, EXACT * 1.001).then(accuracy_of(Z, EXACT / 99, EXACT / 100))
    assert accuracy.error == pytest.approx(0.01)


def test_the_suggested_tolerance_passes_with_little_to_spare():
    got = EXACT + np.random.default_rng(1).normal(0, 0.01, EXACT.shape)
    rtol, atol = accuracy_of(Y, EXACT, got).explaining(Fault("wrong", "")).tolerance
    assert np.allclose(got, EXACT, rtol, atol) and not np.allclose(got, EXACT, rtol / 5, atol / 5)


@pytest.mark.parametrize(("excess", "is_suggested"), [(0.1, True), (np.inf, False)])
def test_no_tolerance_is_suggested_beside_a_wrong_index(excess, is_suggested):
    accuracy = accuracy_of(Y, EXACT, EXACT * 1.001)
    finding = Finding(2, 9, 1, Fault("wrong", ""), {"z": excess}, accuracy)
    assert bool(finding.fault().tolerance) == is_suggested


def test_no_tolerance_is_suggested_for_zeros():
    fault = accuracy_of(Y, EXACT, 0 * EXACT).explaining(Fault("wrong", ""))
    assert (fault.error, fault.tolerance) == (1, None)


@pytest.mark.parametrize(
    "got",
    [EXACT * 1.05, EXACT + 3, np.append(EXACT[:-1], 0), np.append(EXACT[:-1], -EXACT[-1])],
    ids=["scaled", "shifted", "tail-unwritten", "one-sign"],
)
def test_no_tolerance_is_suggested_for_what_rounding_cannot_explain(got):
    fault = accuracy_of(Y, EXACT, got).explaining(Fault("wrong", ""))
    assert 0 < fault.error < 0.25 and fault.tolerance is None


def test_no_tolerance_is_suggested_for_values_in_a_result_that_should_be_zero():
    accuracy = accuracy_of(Y, EXACT, EXACT * 1.001).then(accuracy_of(Z, 0 * EXACT, EXACT))
    assert accuracy.explaining(Fault("wrong", "")).tolerance is None


@pytest.mark.parametrize(("got", "error"), [([1, np.nan, np.inf], 0), ([1, 2, np.inf], 1e30)])
def test_a_nan_counts_only_where_it_differs(got, error):
    assert accuracy_of(Y, np.array([1, np.nan, np.inf]), np.array(got)).error == error
