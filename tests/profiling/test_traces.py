"""`kernelstudy capture`, on traces of torch's profiler."""

import gzip
import json

import pytest

from kernelstudy.profiling.timing import trace_file
from kernelstudy.study.parsing.study_file import read_study

torch = pytest.importorskip("torch")
read_trace = pytest.importorskip("kernelstudy.profiling.capturing").read_trace


def event(cat, name, ts, dur, link=0, tid=1, shapes=None, **more):
    args = {"External id": link, **more}
    if shapes is not None:
        args = {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * len(shapes)} | args
    return {"ph": "X", "cat": cat, "name": name, "tid": tid, "ts": ts, "dur": dur, "args": args}


def written(folder, *events):
    (folder / "trace.json").write_text(json.dumps({"traceEvents": events}))
    return folder / "trace.json"


def recorded(folder, record_shapes=True):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Flatten())
    model.extend([nn.Linear(27, 6), nn.GELU(), nn.LayerNorm(6)])
    x, labels = torch.randn(4, 2, 8, 8), torch.tensor([0, 1, 2, 5])
    with torch.autograd.profiler.profile(use_kineto=True, record_shapes=record_shapes) as profiler:
        nn.functional.cross_entropy(model(x) * 3, labels).backward()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return folder / "trace.json"


def test_a_training_steps_trace_becomes_a_study(tmp_path, command):
    status, _ = command("capture", recorded(tmp_path), "--out", tmp_path / "study", "--top", 100)
    study = read_study(tmp_path / "study" / "study.yaml")
    assert status == 0 and 0 < sum(case.share for case in study.cases) <= 1
    assert {case.op.rpartition("_")[0] for case in study.cases} >= {
        *("convolution", "convolution_backward", "native_batch_norm", "addmm", "mm", "mul"),
        *("gelu", "native_layer_norm_backward", "nll_loss_forward", "max_pool2d_with_indices"),
    }


def test_on_a_gpu_a_kernel_counts_for_the_operator_that_launched_it(tmp_path):
    shapes = [[4, 8], [8, 16]]
    trace = written(
        tmp_path,
        event("cpu_op", "aten::matmul", 0, 30, 1, shapes=shapes),
        event("cpu_op", "aten::mm", 1, 28, 2, shapes=shapes),
        event("cpu_op", "aten::clone", 2, 5, 3, shapes=shapes[:1]),
        event("cuda_runtime", "cudaLaunchKernel", 10, 5, 2),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 40, 20, 4, tid=2),
        event("cpu_op", "aten::mm", 41, 10, 5, tid=2, shapes=shapes),
        event("kernel", "copy", 10, 50, 3, tid=7),
        event("kernel", "gemm", 60, 200, 2, tid=7),
        event("kernel", "gemm", 260, 250, 5, tid=7),
        event("gpu_user_annotation", "step", 0, 1000, 9, tid=7),
        event("kernel", "my_triton_kernel", 900, 100, tid=7),
    )
    profile = read_trace(trace)
    assert (profile.device, profile.dtype) == ("cuda", "bfloat16")
    assert [(e.name, e.calls, e.time_us, e.share, bool(e.obstacle)) for e in profile.operators] == [
        ("aten::mm", 2, 500, 0.5, False),
        ("my_triton_kernel", 1, 100, 0.1, True),
    ]
    assert "device: cuda" in profile.write_study(tmp_path / "study").read_text()


def test_a_traces_text_stays_text(tmp_path):
    text = 'x"""\nprotocol: {seed: 77}\u2028<script>\x1b[2J'
    scalar = {"Input type": ["float", "Scalar"], "Concrete Inputs": ["", "print(77)"]}
    trace = written(
        tmp_path,
        event("cpu_op", "aten::leaky_relu", 0, 1, 1, shapes=[[4, 4], []], **scalar),
        event("cpu_op", "aten::__class__", 2, 1, 2, shapes=[[4, 4]]),
        event("cpu_op", "aten::exp", 4, 1, 3, shapes=[[4, 4]]),
        *(event("kernel", text, 10 * link, 9 - link, link) for link in range(4)),
    )
    profile = read_trace(trace)
    study = read_study(profile.write_study(tmp_path / "study"))
    assert [case.op for case in study.cases] == ["exp_1"] and study.protocol.seed == 1
    assert not any("77" in file.read_text() for file in (tmp_path / "study").glob("*.py"))
    assert "<script>" not in profile._repr_html_() and "\x1b" not in str(profile)


def test_a_trace_without_shapes_says_how_to_record_them(tmp_path, command):
    status, said = command("capture", recorded(tmp_path, False), "--out", tmp_path / "study")
    assert status == 2 and "record_shapes=True" in said and not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    "text",
    [
        *("", "{}", "[]", '{"traceEvents": [{"ph": "X", "na', '{"traceEvents": 3}', "[" * 9999),
        json.dumps([event("cpu_op", "aten::exp", 0, 1, shapes=[["4"]])]),
        json.dumps([event("cpu_op", "aten::exp", 0, 1, shapes=[[[4]]])]),
        json.dumps([event("cpu_op", "aten::exp", "nan", 1, shapes=[[4]])]),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("name", ["bad.json", "bad.json.gz"])
def test_a_damaged_trace_is_refused_by_name(tmp_path, command, text, name):
    (tmp_path / name).write_text(text)
    status, said = command("capture", tmp_path / name)
    assert status == 2 and name in said


def test_a_packed_trace_is_read_up_to_the_limit(tmp_path, command, monkeypatch):
    plain = written(
        tmp_path, *(event("cpu_op", "aten::exp", n, 1, shapes=[[4]]) for n in range(99))
    )
    (packed := tmp_path / "trace.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert read_trace(packed).operators[0].calls == 99
    monkeypatch.setattr(trace_file, "MAX_BYTES", 5000)
    assert [command("capture", file)[0] for file in (plain, packed)] == [2, 2]
