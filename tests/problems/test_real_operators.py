"""Operators with integers, updates and measured bounds, through the whole pipeline."""

import pytest
from studykit import ROOT, kernelstudy, runs, summary_rows, write_study

from kernelstudy.audit.auditing import audit_run

# Its third output tells nothing.
OPERATOR = """
import numpy as np

TOLERANCE = {"rtol": 1e-2}

def inputs(M, N):
    return {"x": (M, N)}

def reference(x):
    scale = np.abs(x).max(1, keepdims=True) / 127
    return np.rint(x / scale), scale, scale * 0, x.argmax(1)
"""
KERNELS = """
import numpy as np

def as_floats(x, rounding=np.rint):
    scale = np.abs(x).max(1, keepdims=True).astype(np.float64) / 127
    parts = rounding(x / scale), scale, scale * 0
    return *(part.astype(x.dtype) for part in parts), x.argmax(1)

def same(x):
    return as_floats(x)

def truncates(x):
    return as_floats(x, np.trunc)

def all_float32(x):
    q, *rest = as_floats(x)
    return q.astype(np.float32), *rest
"""
NAMES = ["same", "truncates", "all_float32"]
ENTRY = "  {0}: {{python: kernels.py:{0}, arrays: numpy}}\n"
STUDY = f"""
name: quantized
ops: [token_loss.py]
shapes: [9x65]
dtypes: [float16]
variants:
{"".join(map(ENTRY.format, ["as_floats", *NAMES]))}
compare: [{", ".join(f"{name}/as_floats" for name in NAMES)}]
protocol: {{rounds: 2, blocks: 1, sample_ms: 0.05}}
"""


@pytest.mark.long
def test_a_run_judges_whole_numbers_and_dtypes_and_states_its_doubts(tmp_path):
    study = write_study(tmp_path, STUDY, token_loss_py=OPERATOR, kernels_py=KERNELS)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 1, done.stderr
    same, truncates, all_float32 = summary_rows(tmp_path)
    assert (same["verdict"], same["ratio"]) == ("unchecked", "") and same["numerator_us"]
    assert "wrong output" in truncates["note"] and "float32[9, 65]" in all_float32["note"]
    said = " ".join(done.stdout.split())
    assert "zeros would pass as output2" in said
    assert "rtol 0.01" in said
    assert audit_run(runs(tmp_path)[0]).audit.depth == "full"


@pytest.mark.long
@pytest.mark.parametrize("example", ["loss", "residual", "fp8"])
def test_an_example_passes_on_its_default_hard_inputs(example):
    pytest.importorskip("torch")
    done = kernelstudy("check", ROOT / "examples" / example / "study.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert ": large, tiny" in " ".join(done.stdout.split())
    assert "skipped" not in done.stdout and "note:" not in done.stdout
