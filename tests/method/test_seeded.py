"""Uniform floats stay within their range, however their dtype rounds."""

from types import SimpleNamespace as Namespace

import numpy as np
import pytest

from kernelstudy.audit.inputs import planned_inputs
from kernelstudy.method.seeded import PERIOD
from kernelstudy.model.dtypes import bits
from kernelstudy.model.problem import Problem
from kernelstudy.model.rules import Rules
from kernelstudy.model.study import Protocol
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.tensors import Tensor, input_operands
from kernelstudy.store.folder import RunFolder


def drawn(dtype, low, high, size):
    operands, _ = input_operands({"x": Tensor(size, low=low, high=high)}, dtype)
    (values,) = Inputs(Problem("own", (size,), dtype, tuple(operands), (), ())).arrays(1)
    return values.astype(np.float64)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("bfloat16", 0, 1),
        ("bfloat16", -1, 0),
        ("bfloat16", 0.7, 0.9),
        ("float16", 1e-9, 1e-4),
        ("float16", -1e-4, 0),
        ("float16", -1e5, 1e5),
        ("float32", 1000, 1001),
        ("float64", 2**52, 2**52 + 4),
        ("float8_e4m3fn", -500, 500),
        ("float8_e5m2", -2, -1),
    ],
)
@pytest.mark.parametrize("size", [100_000, PERIOD + 1])
def test_a_uniform_float_is_from_low_up_to_but_not_including_high(dtype, low, high, size):
    values = drawn(dtype, low, high, size)
    assert low <= values.min() and values.max() < high
    assert np.ptp(values) > (high - low) / 2


def test_a_range_that_holds_no_value_of_the_dtype_is_refused():
    with pytest.raises(ValueError, match="bfloat16"):
        drawn("bfloat16", 0.999, 1, 8)


def test_an_audit_draws_an_older_runs_inputs_as_that_run_did(tmp_path):
    operands, _ = input_operands({"x": Tensor(PERIOD, low=0.7, high=0.9)}, "bfloat16")
    case = Namespace(problem=Problem("own", (PERIOD,), "bfloat16", tuple(operands), (), ()))
    plan = Namespace(rules=Rules(generator=1), protocol=Protocol(seed=1))
    read = planned_inputs(Namespace(plan=plan, folder=RunFolder(tmp_path)), case)
    for spans in ([range(PERIOD)], [range(9), range(9, PERIOD)]):
        values = np.concatenate([read(0, span) for span in spans])
        assert bits(values).sum(dtype=np.int64) == 16991909841
