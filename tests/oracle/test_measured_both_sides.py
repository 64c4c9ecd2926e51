"""Measured bounds pass honest implementations of many operators, and fail planted faults."""

from functools import cache

import numpy as np
import pytest
from operatorkit import wrong_elements

torch = pytest.importorskip("torch")

import catalogue as kit  # noqa: E402

from kernelstudy.oracle.measured import of_torch  # noqa: E402

every_operator = pytest.mark.parametrize("name", kit.CATALOGUE)
every_float = pytest.mark.parametrize("dtype", kit.FLOATS)

# Errors that the result does not show. A mean of 98,304 squares averages its inputs' roundings
# away, and none of 200 nearest centres is so nearly tied that ten bits choose another.
UNSEEN = {("mean_square", "as_float16"), ("nearest", "as_float16"), ("nearest", "as_tf32")}


@cache
def case(name, dtype):
    entry = kit.CATALOGUE[name]
    call = entry.call(dtype)
    return entry, call, of_torch.measure(entry.function, call)


@every_float
@every_operator
def test_eager_a_fused_kernel_and_another_order_of_summation_pass(name, dtype):
    entry, call, measured = case(name, dtype)
    for honest in (entry.function, kit.in_float32(entry), kit.looped(entry.function, "float32")):
        assert kit.passes(measured, of_torch.evaluate(honest, call))


@pytest.mark.long
@every_float
def test_inductor_passes(dtype):
    """All in one graph, since each compilation costs seconds."""
    cases = [case(name, dtype) for name in kit.CATALOGUE]
    given = [of_torch.tensors(call) for _, call, _ in cases]

    def everything(given):
        return [c.results(e.function, x) for (e, c, _), x in zip(cases, given, strict=True)]

    results = torch.compile(everything, fullgraph=True)(given)
    failed = [
        name
        for name, (_, _, measured), parts in zip(kit.CATALOGUE, cases, results, strict=True)
        if not kit.passes(measured, [part.double().numpy() for part in parts])
    ]
    assert not failed


@pytest.mark.parametrize("narrow", [kit.as_float16, kit.as_tf32])
@every_operator
def test_ten_bits_passed_off_as_float32_fail(name, narrow):
    entry, call, measured = case(name, "float32")
    passed = kit.passes(measured, of_torch.evaluate(entry.function, kit.degraded(call, narrow)))
    assert passed == ((name, narrow.__name__) in UNSEEN)


@every_float
@pytest.mark.parametrize("name", [name for name, e in kit.CATALOGUE.items() if e.long_sum])
def test_an_accumulator_of_16_bits_fails(name, dtype):
    entry, call, measured = case(name, dtype)
    narrow = kit.looped(entry.function, "float16" if dtype == "float32" else dtype)
    assert not kit.passes(measured, of_torch.evaluate(narrow, call))


@every_float
@every_operator
def test_zeros_and_a_wrong_last_element_fail_in_each_result(name, dtype):
    for output in case(name, dtype)[2]:
        assert wrong_elements(output, np.zeros(output.exact.shape))
        wrong = output.exact.astype(np.float64)
        wrong.flat[-1] += np.sqrt(np.mean(wrong**2))  # as another element's value would be off
        assert wrong_elements(output, wrong)
