"""A baseline that only rounds more than the bound allows keeps its time. No one else does."""

import shutil

import pytest
from studykit import kernelstudy, runs
from trustkit import read_document, rehash, write_document

from kernelstudy import EvidenceError, load_run

pytest.importorskip("torch")
pytestmark = pytest.mark.long

KERNELS = """
import torch

def plain(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

def wide(x, cos, sin):
    return plain(x.float(), cos.float(), sin.float()).to(x.dtype)
"""
STUDY = """
name: inexact
ops: [rope]
shapes: [33x130]
dtypes: [bfloat16]
variants:
  torch: {baseline: torch}
  wide: {python: kernels.py:wide}
  plain: {python: kernels.py:plain}
compare: [torch/wide, plain/wide]
protocol: {rounds: 2, blocks: 3, sample_ms: 0.05}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inexact")
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "study.yaml").write_text(STUDY)
    done = kernelstudy("run", folder / "study.yaml", "--out", folder)
    assert done.returncode == 1 and "failed: plain" in done.stderr, done.stdout + done.stderr
    return runs(folder)[0]


def test_its_error_stands_beside_its_ratio(run):
    baseline, own = load_run(run).summary
    assert baseline.ratio > 0 and "less accurate" in baseline.note
    assert own.verdict == "failed"


def test_the_audit_holds_it_to_the_stored_leeway(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / run.name)
    pilot = copy / "raw/pilot-s000-r000.json.gz"
    document = read_document(pilot)
    document["cases"][0]["leeway"] = {"output": 1e-9}
    write_document(pilot, document)
    rehash(copy)
    with pytest.raises(EvidenceError, match=r"torch: .*oracle"):
        load_run(copy)
