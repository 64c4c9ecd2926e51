"""A study whose check cannot tell a right kernel from a wrong one, from end to end."""

import pytest
from studykit import kernelstudy, runs, summary_rows, write_study

from kernelstudy.audit.auditing import audit_run

OPERATOR = """
def inputs(M, N): return {"x": (M, N)}
def reference(x): return x * (len(x) > 3)
"""
KERNELS = """
def new(x): return x * (len(x) > 3)
def old(x): return x * x.dtype.type(len(x) > 3)
"""
STUDY = """
name: blind
ops: [zeros.py]
shapes: [3x17, 5x17]
variants:
  new: {python: kernels.py:new, arrays: numpy}
  old: {python: kernels.py:old, arrays: numpy}
compare: [new/old]
protocol: {rounds: 2, blocks: 1, sample_ms: 0.05}
"""


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, STUDY, zeros_py=OPERATOR, kernels_py=KERNELS)


def test_check_does_not_pass_it(study):
    done = kernelstudy("check", study)
    assert done.returncode == 1 and "ok in 1 of 2" in done.stdout, done.stdout + done.stderr


def test_check_shows_a_traceback_and_leaves_no_file(study, tmp_path, monkeypatch):
    (tmp_path / "kernels.py").write_text(KERNELS.replace("x.dtype.type", "x.no_such_method"))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    before = set(tmp_path.rglob("*"))
    assert "line 3, in old" in kernelstudy("check", study, cwd=tmp_path).stdout
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.long
def test_a_run_gives_that_case_no_ratio_and_still_audits(study, tmp_path):
    assert kernelstudy("run", study, "--out", tmp_path).returncode == 1
    blind, checked = summary_rows(tmp_path)
    assert (blind["verdict"], blind["ratio"]) == ("unchecked", "") and checked["ratio"]
    assert len(audit_run(runs(tmp_path)[0]).summary.unchecked) == 1
    done = kernelstudy("reproduce", runs(tmp_path)[0], "--out", tmp_path)
    assert done.returncode == 1 and "not checked" in done.stderr
