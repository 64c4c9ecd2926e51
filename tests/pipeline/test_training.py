"""Passes, scalars, memory and updates in place, through the whole pipeline."""

import re
from pathlib import Path

import pytest
from studykit import ROOT, kernelstudy, runs, summary_rows, write_study

pytestmark = pytest.mark.long
PROTOCOL = "protocol: {rounds: 2, blocks: 2}\n"
KERNELS = """
import torch

def plain(x, w, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w

def misses_a_row(x, w, eps):
    return torch.cat([plain(x[:-1], w, eps), plain(x[-1:], w.detach(), eps)])

def raises(x, w, eps):
    return x.no_such_method()
"""
TRAINING = """
name: training
ops: [rmsnorm]
shapes: [300x1025]
passes: [forward, backward]
scalars: {eps: 0.01}
variants:
  plain: {python: kernels.py:plain}
  short: {python: kernels.py:misses_a_row}
  raises: {python: kernels.py:raises}
  shipped: {kernel: cpu}
  built_in: {cpp: kernel.cpp:rmsnorm}
  torch: {baseline: torch}
compare: [plain/torch, short/torch, shipped/torch, built_in/torch]
"""
CACHE = """
from kernelstudy import Tensor
HARD, TOLERANCE = {}, {"atol": 0}
def inputs(M, N): return {"cache": Tensor((M, N), mutated=True), "row": (N,)}
def reference(cache, row): cache[-1] = row
def flops(M, N): return N
"""
UPDATE = """
name: update
ops: [cache.py]
shapes: [1024x1024]
variants:
  a: {python: cache.py:reference, arrays: numpy}
  b: {python: cache.py:reference, arrays: numpy}
compare: [a/b]
"""
DOUBLING = """
HARD = {}
def inputs(M, N): return {"x": (M, N)}
def reference(x): return 2 * x
"""
ROWS = DOUBLING + "INDEPENDENT_ROWS = ['x']"
TIES = DOUBLING + "def accept(got, exact, x): return (got == exact).all()"
DOUBLES = """
known = {}
def honest(x): return 2 * x
def stale(x): return known.setdefault((x[0, 0], x[-1, -1], x.ctypes.data), 2 * x).copy()
def third(x): return 3 * x
"""
OPTIONS = """
name: options
ops: [rows.py, ties.py]
shapes: [500x300]
variants:
  wrong: {python: {rows: k.py:stale, ties: k.py:third}, arrays: numpy}
  honest: {python: k.py:honest, arrays: numpy}
compare: [wrong/honest]
"""


def test_each_pass_is_checked_timed_and_audited(tmp_path):
    pytest.importorskip("torch")
    study = write_study(tmp_path, TRAINING + PROTOCOL, kernels_py=KERNELS)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 1, done.stderr
    rows = {(row["numerator"], row["pass"]): row for row in summary_rows(tmp_path)}
    timed = {key for key, row in rows.items() if row["ratio"]}
    assert timed == {
        ("short", "forward"),
        *((name, way) for name in ("plain", "shipped") for way in ("forward", "backward")),
    }
    assert "dw[" in rows["short", "backward"]["note"]
    assert rows["built_in", "forward"]["verdict"] == "failed"
    assert rows["built_in", "backward"]["verdict"] == "skipped"
    output_mb = 300 * 1025 * 4 / 2**20
    assert float(rows["shipped", "forward"]["numerator_peak_mb"]) == pytest.approx(output_mb, 0.05)
    assert float(rows["plain", "forward"]["numerator_peak_mb"]) == pytest.approx(
        2 * output_mb, 0.05
    )
    assert "Peak memory" in next(tmp_path.glob("reports/*/*/tables.md")).read_text()
    assert "kernels.py:11" in done.stdout
    assert "no_such_method" in Path(re.findall("Traceback: (.*)", done.stdout)[0]).read_text()
    (tmp_path / "torch.py").write_text("raise ImportError")
    audited = kernelstudy("audit", runs(tmp_path)[0], cwd=tmp_path)
    assert audited.returncode == 0, audited.stdout + audited.stderr


def test_a_short_update_of_a_large_input_gets_few_calls(tmp_path):
    done = kernelstudy(
        "run", write_study(tmp_path, UPDATE + PROTOCOL, cache_py=CACHE), "--out", tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
    samples = (runs(tmp_path)[0] / "samples.csv").read_text().splitlines()[1:]
    assert max(int(line.split(",")[-2]) for line in samples) < 200  # 20 us to copy 4 MiB
    tables = next(tmp_path.glob("reports/*/*/tables.md")).read_text()
    ceilings = re.search(r"measured in this run: (\S+) TFLOP/s .* and (\S+) GB/s", tables)
    assert "### TFLOP/s" in tables and min(map(float, ceilings.groups())) > 0


def test_independent_rows_catch_a_stale_answer_and_the_audit_says_what_accept_judged(tmp_path):
    study = write_study(tmp_path, OPTIONS + PROTOCOL, rows_py=ROWS, ties_py=TIES, k_py=DOUBLES)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert [row["verdict"] for row in summary_rows(tmp_path)] == ["failed", "failed"]
    audited = kernelstudy("audit", runs(tmp_path)[0])
    assert audited.returncode == 0 and "1 of 2 cases" in audited.stdout
    assert ": honest:" not in audited.stdout


@pytest.mark.parametrize("example", ["backward", "module"])
def test_an_example_passes(example):
    pytest.importorskip("torch")
    done = kernelstudy("check", ROOT / "examples" / example / "study.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout and "note:" not in done.stdout
