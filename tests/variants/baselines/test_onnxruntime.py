import importlib.util

import pytest
from studykit import write_study
from trustkit import try_study

from kernelstudy.variants.baselines.onnx_graphs import BODIES

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))),
    reason="needs kernelstudy[onnxruntime]",
)
STUDY = """\
name: onnx
ops: [{ops}]
shapes: {{{shapes}}}
dtypes: {dtypes}
variants: {{ort: {{baseline: onnxruntime}}, copy: {{baseline: copy}}}}
compare: ort/copy
protocol: {{blocks: 2, sample_ms: 0.02}}
"""
ATTENTION = "[1x4x2x1x9x8x8, 1x4x2x3x9x8x5, 2x2x2x9x9x8x8]"


def tried(folder, ops, dtypes):
    shapes = ", ".join(f"{op}: {ATTENTION if op == 'attention' else '5x34'}" for op in ops)
    text = STUDY.format(ops=", ".join(ops), shapes=shapes, dtypes=dtypes)
    return try_study(write_study(folder, text), folder, only=["ort"])


def test_every_graph_meets_the_oracle(tmp_path):
    found = tried(tmp_path, BODIES, "float32")
    assert len(found.round) == len(BODIES) + 2 and found.passed("ort")


def test_a_large_residual_is_updated_in_place_too(tmp_path):
    text = STUDY.format(ops="add_rmsnorm", shapes="add_rmsnorm: 33x1025", dtypes="float32")
    found = try_study(write_study(tmp_path, text), tmp_path, only=["ort"])
    assert found.passed("ort") and found.round[0].outcome("ort").times_us


def test_what_it_cannot_serve_is_skipped_with_the_reason(tmp_path):
    found = tried(tmp_path, ["softmax", "cross_entropy_grad"], "[float16, bfloat16]")
    half, brain, *in_place = (case.outcome("ort") for case in found.pilot)
    assert half.live and "bfloat16" in brain.skipped
    assert all("no adapter" in outcome.skipped for outcome in in_place)
