import os
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from unittest import mock

import pytest
from studykit import kernelstudy, summary_rows, write_study

from kernelstudy.base.errors import MissingError
from kernelstudy.devices import cuda
from kernelstudy.devices.definition import Placement
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.records import Build
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.pipeline.rules.check import checked_cases, stood_in
from kernelstudy.pipeline.snakemake.launch import launch
from kernelstudy.problems import OPERATORS
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.variants.baselines import liger
from kernelstudy.variants.calls.functions import Function

pytest.importorskip("triton")
MISSING = DEVICES["cuda"].missing()
SLEEP_CYCLES, FASTEST_GHZ = 3_000_000, 3

VARIANTS = f"""
import torch

side = torch.cuda.Stream()

def elsewhere(x, w):
    with torch.cuda.stream(side):
        torch.cuda._sleep({SLEEP_CYCLES})
        return torch.nn.functional.rms_norm(x, w.shape, w, 1e-5)

def overrun(x, w, out):
    out.copy_(torch.nn.functional.rms_norm(x, w.shape, w, 1e-5))
    past = out.storage_offset() + out.numel()
    if past * out.itemsize < out.untyped_storage().nbytes():  # a build's output has no guard
        out.as_strided((1,), (1,), past).zero_()
"""
STUDY = """
name: card
device: cuda
ops: rmsnorm
shapes: [640x4097]
boundaries: [native, e2e]
variants:
  torch: {baseline: torch}
  copy: {baseline: copy}
  elsewhere: {python: variants.py:elsewhere}
  overrun: {python: variants.py:overrun}
compare: [copy/torch, elsewhere/torch, overrun/torch]
protocol: {rounds: 1, blocks: 2}
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    if MISSING:
        pytest.skip(MISSING)
    folder = tmp_path_factory.mktemp("card")
    done = kernelstudy("run", write_study(folder, STUDY, variants_py=VARIANTS), "--out", folder)
    assert done.returncode == 1, done.stderr
    return {(r["shape"], r["boundary"], r["numerator"]): r for r in summary_rows(folder)}


@pytest.mark.cuda
@pytest.mark.skipif(bool(MISSING), reason="needs a GPU")
def test_a_case_too_large_for_the_gpu_is_refused_with_what_it_needs(tmp_path):
    study = write_study(tmp_path, STUDY.replace("640x4097", "1000000x500001"), variants_py=VARIANTS)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 2 and "GiB of GPU memory" in done.stderr


@pytest.mark.cuda
def test_work_on_another_stream_does_not_escape_the_timer(rows):
    assert rows["640x4097", "native", "elsewhere"]["verdict"] == "failed"
    waited_us = float(rows["640x4097", "e2e", "elsewhere"]["numerator_us"])
    assert waited_us > SLEEP_CYCLES / FASTEST_GHZ / 1000


@pytest.mark.cuda
def test_a_write_past_the_end_is_caught_on_the_card(rows):
    assert "past the end" in rows["640x4097", "native", "overrun"]["note"]


@pytest.mark.skipif(not MISSING, reason="a GPU is here")
@pytest.mark.long
def test_without_a_gpu_nothing_is_timed_and_check_uses_the_interpreter(tmp_path, capfd):
    text = """
name: interpreted
device: cuda
ops: [softmax]
shapes: [16384x257]
variants:
  on: {kernel: triton}
  torch: {baseline: torch}
compare: [on/torch]
"""
    study = write_study(tmp_path, text)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 3 and MISSING in done.stderr
    assert not (tmp_path / "provenance").exists()
    with ExitStack() as held:  # as `kernelstudy check` does, but the records are kept
        prepared = prepare(take_snapshot(study), tmp_path / "checked", held, check=True)
        launch(prepared, "check")
        (case,), (record,) = prepared.job.study.cases, checked_cases(prepared.job)
    assert (case.problem.dims, record.case) == ((4, 257), case.id)
    assert stood_in(prepared.job, [record]) and record.outcome("on").live
    assert "Triton's interpreter" in capfd.readouterr().out


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A folder whose packages come before the installed ones, for one test."""
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules), mock.patch.dict(os.environ):
        for name in [*sys.modules]:
            if name.partition(".")[0] in ("torch", "liger_kernel", "peft"):
                del sys.modules[name]
        yield tmp_path


@pytest.mark.parametrize("own", [None, "my-ptxas"])
def test_every_kernel_gets_the_assembler_in_torch_unless_the_user_names_one(packages, own):
    (packages / "torch/bin").mkdir(parents=True)
    (packages / "torch/__init__.py").touch()
    (packages / "torch/bin/ptxas").touch(0o755)
    os.environ.pop("TRITON_PTXAS_PATH", None)
    os.environ.update({"TRITON_PTXAS_PATH": own} if own else {})
    cuda.choose_assembler()
    assert os.environ["TRITON_PTXAS_PATH"] == (own or str(packages / "torch/bin/ptxas"))


@pytest.mark.parametrize(
    ("triton", "numpy", "refused"),
    [("3.6.0+git1", "2.4.6", True), ("3.6.0", "2.3.5", False), ("3.7.0", "2.10.0", False)],
)
def test_an_interpreter_that_would_fail_right_kernels_is_refused(tmp_path, triton, numpy, refused):
    versions = {"triton": triton, "numpy": numpy}
    expected = pytest.raises(MissingError, match=r"triton>=3\.7") if refused else nullcontext()
    with mock.patch.dict(os.environ), mock.patch("importlib.metadata.version", versions.get):
        with expected:
            cuda.start_interpreter(tmp_path)
        assert ("TRITON_INTERPRET" in os.environ) != refused


def test_liger_loads_without_the_model_libraries_and_leaves_them_importable(packages):
    (packages / "peft.py").touch()
    (packages / "liger_kernel").mkdir()
    (packages / "liger_kernel/__init__.py").write_text(
        "try:\n    import peft\nexcept ImportError:\n    pass\n"
    )
    (packages / "liger_kernel/ops.py").write_text(
        "cross_entropy = layer_norm = rms_norm = softmax = swiglu = 0"
    )
    liger.load(mock.Mock(problem=OPERATORS["softmax"].problem((1, 1), "float32")), Build())
    assert "peft" not in sys.modules
    assert __import__("peft")


@pytest.mark.parametrize(
    ("read_mib", "written_mib", "sets"),
    [
        (2, 2, 75),
        (100, 100, 2),
        (0, 0, 256),
        (2, 1024, 1),
        (1, 64, 16),
        (0, 9999, 1),
    ],
)
def test_calls_rotate_through_the_cache_but_not_through_all_memory(read_mib, written_mib, sets):
    from kernelstudy.devices.cuda_buffers import sets_to_rotate

    reads, writes = (
        OPERATORS["softmax"].problem((max(1, mib << 18), 1), "float32")
        for mib in (read_mib, written_mib)
    )
    assert sets_to_rotate(replace(reads, outputs=writes.outputs), 150 << 20) == sets


@pytest.mark.cuda
@pytest.mark.skipif(bool(MISSING), reason=MISSING)
def test_a_graphs_own_output_is_poisoned_and_a_view_of_weights_is_not():
    import torch

    problem = OPERATORS["softmax"].problem((8, 64), "float32")
    buffers, weights = DEVICES["cuda"].buffers(problem, Placement()), torch.ones(9, 64).cuda()
    for call, is_ours in (
        (lambda x: torch.ones_like(x), True),
        (lambda x: (-x, weights[:8])[1], False),
    ):
        sampler = Function(call, "torch", "native")(buffers)
        sampler.sample(2)
        returned = sampler._last
        sampler.discard()
        assert bool(returned.isnan().all()) == is_ours
    assert bool((weights == 1).all())


@pytest.mark.parametrize(
    ("modes", "has_mps", "is_refused"),
    [
        ("Exclusive_Process", False, True),
        ("Exclusive_Process", True, False),
        ("Exclusive_Process\nDefault", False, False),
        ("", False, False),
    ],
)
def test_a_gpu_that_admits_one_process_is_refused(
    tmp_path, monkeypatch, modes, has_mps, is_refused
):
    monkeypatch.setattr("kernelstudy.devices.cuda.tool_output", lambda *command: modes)
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    if has_mps:
        (tmp_path / "control").touch()
    assert bool(DEVICES["cuda"].unshareable()) == is_refused
