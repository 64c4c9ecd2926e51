"""`cuda:` without a GPU, by its build and its calls of host code; and a whole study on one."""

import ctypes
import gzip
import shutil

import pytest
from passkit import bound, problem_of
from studykit import git, kernelstudy, report_rows, runs, summary_rows, write_study

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import InputError
from kernelstudy.devices.registry import DEVICES
from kernelstudy.store.folder import RunFolder
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.kinds.cuda import Launcher
from kernelstudy.variants.toolchains import nvcc

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
needs_gpu = pytest.mark.skipif(bool(DEVICES["cuda"].missing()), reason="no GPU")
without_gpu = pytest.mark.skipif(not DEVICES["cuda"].missing(), reason="a GPU is here")

KERNEL = """
#include <cuda_runtime.h>
#include <stdint.h>
__global__ void twice(const float *x, float *y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }
extern "C" void launch(void *const *buffers, const int64_t *dims, cudaStream_t stream) {
  twice<<<1, dims[0], 0, stream>>>((const float *)buffers[0], (float *)buffers[1]);
}
"""
HOST = """
#include <stdint.h>
extern "C" int64_t copies_scratch_bytes(const int64_t *) { return 64; }
extern "C" void copies(void *const *buffers, const int64_t *dims, void *stream) {
  for (int64_t i = 0; i < dims[0] * dims[1]; ++i)
    ((float *)buffers[1])[i] = ((float *)buffers[0])[i] + (int64_t)stream;
  ((char *)buffers[2])[dims[0]] = 0;
}
"""


def compiled(folder, text, *flags):
    (folder / "k.cu").write_text(text)
    command = ["nvcc", *nvcc.default_flags(nvcc.WITHOUT_A_GPU, flags), "k.cu", *flags]
    return nvcc.compile_cuda(command, folder, folder / "builds", "variant 'k'")


def test_a_build_keeps_its_ptx_and_registers(tmp_path):
    built = compiled(tmp_path, KERNEL, "-DFACTOR=3.0f")
    ((kernel, registers),), (ptx,) = built.registers.items(), built.ptx
    assert "twice" in kernel and registers > 0 and built.local_bytes == {kernel: 0}
    assert ".target sm_90a" in ptx and "0f40400000" in ptx


def test_a_compile_error_names_its_line(tmp_path):
    with pytest.raises(InputError, match=r"k\.cu\(4\).*FACTOR"):
        compiled(tmp_path, KERNEL)


def test_a_variants_own_architecture_replaces_the_gpus():
    assert "-gencode=arch=compute_89,code=sm_89" in nvcc.default_flags((8, 9), ["-lineinfo"])
    assert not [flag for flag in nvcc.default_flags((8, 9), ["-arch=sm_80"]) if "sm_" in flag]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "k.so").write_bytes(compiled(folder, KERNEL + HOST, "-DFACTOR=2").library)
    return ctypes.CDLL(str(folder / "k.so"))


def sampler_of(library, symbol, rows):
    launcher = Launcher(library, symbol, "e2e", stream=lambda: 7)
    return bound(launcher, problem_of("softmax", (rows, 5), "forward"))


@without_gpu
def test_a_launch_that_fails_is_the_variants_fault(library):
    with pytest.raises(Misbehaviour, match="a call of CUDA failed"):
        sampler_of(library, "launch", 3)[0].call()


@pytest.mark.parametrize("rows", [63, 64])
def test_a_call_gets_its_buffers_dims_stream_and_a_guarded_scratch(library, rows, monkeypatch):
    monkeypatch.setattr(library, "kernelstudy_launch_error", None)  # which wants a driver
    sampler, buffers = sampler_of(library, "copies", rows)
    sampler.call()
    assert (buffers.outputs(0)[0] == buffers.inputs(0)[0] + 7).all()
    if rows < 64:
        sampler.discard()
    else:
        with pytest.raises(Misbehaviour, match="past its scratch"):
            sampler.discard()


@pytest.mark.long
@without_gpu
def test_without_a_gpu_check_compiles_and_says_that_nothing_ran(tmp_path):
    assert kernelstudy("init", tmp_path, "--kind", "cuda").returncode == 0
    done = kernelstudy("check", tmp_path / "study.yaml")
    assert done.returncode == 0 and "not run" in " ".join(done.stdout.split())
    assert "the checks ran" not in done.stdout


SWEPT = """
name: swept
device: cuda
ops: [rmsnorm]
shapes: [4x65]
variants:
  mine: {cuda: kernel.cu:rmsnorm, sweep: {STEP: [1, 2]}}
  fixed: {cuda: kernel.cu:rmsnorm, params: {STEP: 0}}
compare: [mine/fixed]
"""


@pytest.mark.long
@without_gpu
@pytest.mark.parametrize(("below", "status"), [(2, 0), (1, 2)])
def test_without_a_gpu_a_sweep_is_refused_only_if_no_setting_compiles(tmp_path, below, status):
    assert kernelstudy("init", tmp_path / "mine", "--kind", "cuda").returncode == 0
    text = (tmp_path / "mine" / "kernel.cu").read_text() + f"static_assert(STEP < {below});"
    done = kernelstudy("check", write_study(tmp_path, SWEPT, kernel_cu=text))
    assert done.returncode == status, done.stderr
    assert "does not compile" in " ".join((done.stdout + done.stderr).split())
    assert "the checks ran" not in done.stdout


ON_A_GPU = """
name: card
device: cuda
ops: [rmsnorm]
shapes: [640x1025]
boundaries: [native, e2e]
variants:
  mine: {cuda: kernel.cu:rmsnorm}
  overrun: {cuda: overrun.cu:rmsnorm}
  oversized: {cuda: oversized.cu:rmsnorm}
  torch: {baseline: torch}
compare: [mine/torch, overrun/torch, oversized/torch]
protocol: {rounds: 1, blocks: 2}
"""


@pytest.mark.cuda
@needs_gpu
def test_on_a_gpu_a_right_kernel_is_timed_and_wrong_ones_fail_alone(tmp_path):
    assert kernelstudy("init", tmp_path / "mine", "--kind", "cuda").returncode == 0
    right = (tmp_path / "mine" / "kernel.cu").read_text()
    study = write_study(
        tmp_path,
        ON_A_GPU,
        kernel_cu=right,
        overrun_cu=right.replace("w[i];", "w[i];\n  if (blockIdx.x == 639) out[width] = 0;"),
        oversized_cu=right.replace("dims[0], THREADS,", "dims[0], 4096,"),
    )
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 1, done.stderr
    rows = {(row["numerator"], row["boundary"]): row for row in summary_rows(tmp_path)}
    assert float(rows["mine", "native"]["ratio"]) > 0 < float(rows["mine", "e2e"]["ratio"])
    assert "past the end" in rows["overrun", "native"]["note"]
    assert "a call of CUDA failed" in rows["oversized", "e2e"]["note"]


AGAINST_A_COMMIT = """
name: card
device: cuda
ops: [rmsnorm]
shapes: [64x4097]
boundaries: [native, e2e]
variants:
  mine: {cuda: kernel.cu:rmsnorm, sweep: {THREADS: [32, 96, 1024]}}
  old: {cuda: kernel.cu:rmsnorm, rev: HEAD}
compare: [mine/old]
protocol: {rounds: 1, blocks: 6, selection_rounds: 1}
"""


@pytest.mark.cuda
@needs_gpu
def test_on_a_gpu_a_sweep_is_timed_against_an_earlier_commit(tmp_path):
    assert kernelstudy("init", tmp_path, "--kind", "cuda").returncode == 0
    before = (tmp_path / "kernel.cu").read_text()
    for words in (["init"], ["add", "kernel.cu"], ["commit", "--message", "Before"]):
        git(tmp_path, *words)
    after = before.replace("constexpr int THREADS = 256;", "").replace("rmsnorm_row", "tuned_row")
    study = write_study(tmp_path, AGAINST_A_COMMIT, kernel_cu=after)
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 1 and "failed: mine@2." in done.stderr, done.stdout + done.stderr
    assert [float(row["ratio"]) > 0 for row in summary_rows(tmp_path)] == [True, True]

    settings = report_rows(tmp_path, "sweeps.csv")
    # The kernel's sum loses terms unless THREADS is a power of two.
    assert [row["state"] for row in settings if row["params"] == "THREADS=96"] == ["failed"] * 2

    (run,) = runs(tmp_path)
    audit_run(run)
    native, e2e = RunFolder(run).provenance().builds.values()
    for name, kernel in (("mine", "tuned_row"), ("old", "rmsnorm_row")):
        for build in (native[name], e2e[name]):
            (counted,), (ptx,) = build.registers, build.code
            assert kernel in counted
            assert kernel.encode() in gzip.decompress((run / ptx).read_bytes())
