import json

import pytest
from studykit import kernelstudy

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x + x

def get_inputs():
    return [torch.randn(4, 8)]

def get_init_inputs():
    return []
"""


@pytest.mark.long
def test_the_verdicts_go_through_a_link_as_to_standard_output(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "new.py").write_text(PROBLEM.replace("class Model", "class ModelNew"))
    (link := tmp_path / "link").symlink_to("verdicts.json")
    done = kernelstudy("judge", "problem.py", "new.py", "--check", "--json", link, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert link.is_symlink()
    assert len(json.loads((tmp_path / "verdicts.json").read_text())["candidates"]) == 1
