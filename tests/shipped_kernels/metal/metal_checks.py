"""Holds a kernel that takes MLX arrays against the oracle."""

import numpy as np
import pytest
from operatorkit import hard_cases, timed_inputs, verify

from kernelstudy.base.modules import load_module
from kernelstudy.base.shipped import KERNELS
from kernelstudy.problems import OPERATORS

mx = pytest.importorskip("mlx.core")

FOLDER = KERNELS / "metal"


def load(name, folder=FOLDER):
    return getattr(load_module(folder / f"{name}.py"), name)


def to_mlx(array):
    return mx.array(array.astype(np.float32)).astype(getattr(mx, array.dtype.name))


def finding(name, kernel, shape, inputs, layout=to_mlx):
    arrays = [layout(array) for array in inputs]
    output = kernel(*arrays)
    assert output.dtype == arrays[0].dtype
    got = np.array(output.astype(mx.float32)).astype(inputs[0].dtype)
    return verify(OPERATORS[name], shape, inputs, got)


def check(name, kernel, shape, dtype="float32", layout=to_mlx):
    op = OPERATORS[name]
    shape = op.fit(shape)
    found = finding(name, kernel, shape, timed_inputs(op, shape, dtype, 1), layout)
    assert found.ok, (shape, found)


def check_hard(name, kernel, shape, dtype):
    op = OPERATORS[name]
    shape = op.fit(shape)
    for hard_class, inputs in hard_cases(op, shape, dtype):
        found = finding(name, kernel, shape, inputs)
        assert found.ok, (shape, hard_class, found)
