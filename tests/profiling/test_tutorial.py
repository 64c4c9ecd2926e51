"""The script in docs/capture.md, on a real model."""

import re
import subprocess
import sys

import pytest
from studykit import ROOT

from kernelstudy import load_run


@pytest.mark.long
def test_the_script_leads_from_a_model_to_a_verdict_on_its_whole_step(tmp_path):
    pytest.importorskip("transformers")
    page = (ROOT / "docs" / "capture.md").read_text()
    (script,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    assert len(script.splitlines()) < 20
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = load_run(tmp_path)
    assert not results.failures
    assert [found.variant for found in results.predictions] == ["mine", "inductor"]
    assert all(found.ci_low <= found.ratio <= found.ci_high for found in results.predictions)
    assert "The whole step" in next(tmp_path.glob("reports/*/*/tables.md")).read_text()
    assert re.search(r"^fused/stock .* (faster|slower|same|inconclusive)\b", done.stdout, re.M)
