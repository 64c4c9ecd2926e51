"""Input files keep their types, and are refused where they would get the kernels blamed."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from studykit import write_study

from kernelstudy.base.errors import InputError
from kernelstudy.model.dtypes import numpy_dtype
from kernelstudy.oracle.input_files import read_stored
from kernelstudy.study.freezing.snapshot import take_snapshot

STUDY = """
name: files
ops: [{op}]
shapes: [2x3]
dtypes: [{dtype}]
inputs: {{{name}: values.npy}}
variants:
  a: {{baseline: torch}}
  b: {{baseline: copy}}
compare: [a/b]
"""
OWN = "def inputs(M, N): return {'x': (M, N)}\ndef reference(x): return x * 2"


def problem_with(folder, values, op="rmsnorm", dtype="float32", name="x"):
    study = write_study(folder, STUDY.format(op=op, dtype=dtype, name=name), own_py=OWN)
    np.save(folder / "values.npy", values)
    return take_snapshot(study).study.cases[0].problem


def rows_with(value):
    return np.array([[1, 2, 3], [4, value, 6]])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "bool"])
def test_a_file_of_any_dtype_loads(tmp_path, dtype):
    values = np.array([[0, 1, 3], [-2, 0.5, 8]]).astype(numpy_dtype(dtype))
    save_file({"before": np.ones(3), "x": values}, tmp_path / "x.safetensors")
    np.save(tmp_path / "x.npy", values)
    found = [read_stored(tmp_path / "x.safetensors", "x")]
    if dtype == "float8_e5m2":
        with pytest.raises(ValueError, match=r"Use \.safetensors"):
            read_stored(tmp_path / "x.npy")
    else:
        found.append(read_stored(tmp_path / "x.npy"))
    assert all(array.dtype == values.dtype and (array == values).all() for array in found)


@pytest.mark.parametrize(
    ("op", "dtype", "name", "values", "message"),
    [
        ("rmsnorm", "float16", "x", rows_with(7e4), r"x\[1, 1\] is 70000.0, which float16 cannot"),
        ("own.py", "bfloat16", "x", rows_with(31999), "31999, which bfloat16 cannot hold"),
        ("rmsnorm", "float32", "x", rows_with(np.nan), "would hold NaN or infinity"),
        ("rmsnorm", "float32", "x", rows_with(1e25), "would overflow float32"),
        ("swiglu", "float16", "x", np.full((2, 3), 65000.0), "would overflow float16"),
        ("cross_entropy", "float32", "labels", np.array([0, 3]), "from 0 to 2, or -100"),
        ("cross_entropy", "float32", "labels", np.array([0, 1.5]), "1.5, which int64 cannot hold"),
    ],
)
def test_values_that_no_kernel_could_pass_are_refused(tmp_path, op, dtype, name, values, message):
    with pytest.raises(InputError, match=rf"study.yaml:\d+: .*{message}"):
        problem_with(tmp_path, values, op, dtype, name)


@pytest.mark.parametrize(
    ("op", "name", "values"),
    [
        ("softmax", "x", rows_with(-np.inf)),
        ("softmax", "x", rows_with(float(np.finfo(np.float32).min))),
        ("layernorm", "x", rows_with(3e4)),
        ("cross_entropy", "labels", np.array([-100, 2], np.int32)),
        ("own.py", "x", rows_with(np.nan)),
    ],
)
def test_masks_outliers_and_an_own_operators_nan_are_taken(tmp_path, op, name, values):
    inputs = problem_with(tmp_path, values, op, name=name).inputs
    assert [x.name for x in inputs if x.source.kind == "file"] == [name]
