"""An input has the same values whether it is read whole, from its pool, or a few at a time."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from kernelstudy.method.seeded import PERIOD
from kernelstudy.model.arrays import device_of
from kernelstudy.model.dtypes import on_the_host
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.shipped import OPERATORS


@pytest.mark.parametrize("device", ["", "cpu"])
@pytest.mark.parametrize(
    ("dtype", "limits"), [("float32", None), ("bfloat16", (-2, 3)), ("int32", (-5, 70))]
)
def test_a_long_read_agrees_with_short_ones(device, dtype, limits):
    if device:
        pytest.importorskip("torch")
    problem = OPERATORS["softmax"].problem((3, PERIOD), "float32")
    x = replace(problem.inputs[0], dtype=dtype)
    if limits:
        x = replace(x, source=replace(x.source, kind="uniform", low=limits[0], high=limits[1]))
    read = Inputs(replace(problem, inputs=(x,)), device=device).reader("key")
    long = on_the_host(read(0, range(7, x.size)))
    for start in (7, PERIOD - 50, x.size - 100):
        short = on_the_host(read(0, range(start, start + 100)))
        assert (long[start - 7 :][:100] == short).all() and len(set(short)) > 20


@pytest.mark.parametrize("device", ["", "cpu"])
@pytest.mark.parametrize(("memory_bytes", "generated"), [(1 << 30, 3), (8, 9)])
def test_large_generated_sets_are_kept_on_the_host(monkeypatch, device, memory_bytes, generated):
    if device:
        pytest.importorskip("torch")
    monkeypatch.setattr("kernelstudy.oracle.inputs._KEPT_GPU_BYTES", 1)
    monkeypatch.setattr("kernelstudy.oracle.inputs.usable_memory_bytes", lambda: memory_bytes)
    operator = OPERATORS["ragged_softmax"]
    problem, generate = operator.problem((70, 50), "float32"), Mock(wraps=operator.generate)
    inputs = Inputs(problem, operator=replace(operator, generate=generate), device=device)
    read = [inputs.reader(visit % 3)(1, problem.inputs[1].whole) for visit in range(9)]
    assert generate.call_count == generated
    assert {device_of(offsets) for offsets in read} == {device}
    assert {device_of(offsets) for offsets in inputs.generated(2).values()} == {""}
    assert (read[0] == read[6]).all()
