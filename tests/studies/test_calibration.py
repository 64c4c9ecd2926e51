import re
import shutil
import subprocess
import sys

import pytest
from studykit import ROOT, kernelstudy, runs


def test_the_tally_counts_every_comparison_by_both_methods(tmp_path):
    pytest.importorskip("torch")
    shutil.copytree(ROOT / "studies/calibration", tmp_path / "calibration")
    text = (ROOT / "studies/calibration.yaml").read_text()
    text = re.sub(r"shapes: \[.*?\]", "shapes: 100x33", text, flags=re.DOTALL)
    (tmp_path / "study.yaml").write_text(text + "protocol: {rounds: 1, blocks: 1}\n")
    assert kernelstudy("run", tmp_path / "study.yaml", "--out", tmp_path).returncode == 0
    tally = [sys.executable, tmp_path / "calibration/tally.py", *runs(tmp_path)]
    said = subprocess.run(tally, capture_output=True, text=True, check=True).stdout
    for method in ("kernelstudy", "torch, medians"):
        for percent, count in ((0, 6), (3, 3), (5, 3)):
            assert f"| {method} | {percent}% | {count} |" in said
