"""An input has the same values whether it is read whole, from its pool, or a few at a time."""

from dataclasses import replace

import pytest

from kernelstudy.method.seeded import PERIOD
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
