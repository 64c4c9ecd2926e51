import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from studykit import ROOT, kernelstudy, runs

from kernelstudy.base.modules import load_module
from kernelstudy.model.study import Protocol
from kernelstudy.study.parsing.study_file import read_study

tally = load_module(ROOT / "studies/calibration/tally.py")
QUIET, BUSY = (read_study(ROOT / f"studies/calibration{end}.yaml") for end in ("", "-busy"))


def test_it_makes_enough_comparisons_on_the_default_protocol():
    counts = Counter(
        tally.extra_percent(QUIET, pair) for _ in QUIET.cases for pair in QUIET.compare
    )
    assert counts[0] >= 200 and counts[3] >= 100 and counts[5] >= 100
    assert (QUIET.protocol, QUIET.stopping) == (Protocol(rounds=30), "auto")
    assert all(case.shape[0] % 100 == 0 for case in QUIET.cases)


@pytest.mark.parametrize("name", ["e2e", "gpu"])
def test_the_studies_across_processes_make_enough_comparisons(name):
    study = read_study(ROOT / f"studies/calibration-{name}.yaml")
    counts = Counter(
        tally.extra_percent(study, pair) for _ in study.cases for pair in study.compare
    )
    assert counts[0] >= 200 and counts[3] >= 100


@pytest.mark.parametrize("name", ["languages", "modules"])
def test_the_studies_of_equal_pairs_make_enough_comparisons_on_the_default_protocol(name):
    study = read_study(ROOT / f"studies/calibration-{name}.yaml")
    assert len(study.cases) * len(study.compare) >= 100
    assert {tally.extra_percent(study, pair) for pair in study.compare} == {0}
    assert (study.protocol, study.stopping) == (Protocol(rounds=30), "auto")


def test_the_busy_study_differs_only_in_name():
    assert replace(BUSY, name=QUIET.name, question=QUIET.question) == QUIET


def test_the_tally_counts_each_side_apart():
    found = [(1.03, "slower"), (1.03, "slower"), (1.03, "inconclusive"), (0.927, "faster")]
    _, row = tally.table([tally.Judged("m", 3, *one) for one in found])
    assert row == "| m | 3% | 4 | 2 (50.0%) | 1 (25.0%) | 1.0300 | 10.00% |"


@pytest.mark.long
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


@pytest.mark.long
def test_bench_is_counted_beside_torchs_timer():
    pytest.importorskip("torch")
    script = [sys.executable, ROOT / "studies/calibration/in_process.py"]
    said = subprocess.check_output([*script, "--repeats=1", "--shapes=1"], text=True)
    for method in ("bench", "torch, medians"):
        assert f"| {method} | 0% | 4 |" in said and f"| {method} | 3% | 2 |" in said
