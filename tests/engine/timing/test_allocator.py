"""At `e2e` on a CPU, a variant meets the allocator that a plain loop of its calls would."""

import platform
import statistics
import subprocess
import sys

import pytest
from studykit import RMSNORM_CPP, write_study
from trustkit import RMSNORM_PY, needs_compiler, try_study

from kernelstudy.engine.processes import environment
from kernelstudy.study.parsing.study_file import read_study

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="is about glibc")
# Each call notes how many pages it faulted in. Its temporaries have 64 KiB for each row of x.
COUNTS_FAULTS = """
import resource

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def counted(x, w, temporaries):
    before = faults()
    held = [b"x" * (len(x) << 16) for _ in range(temporaries)]
    del held
    with open(f"faults-{temporaries}-{len(x)}", "a") as file:
        print(faults() - before, file=file)
    return rmsnorm(x, w)
"""
PLAIN_LOOP = """
x = np.ones((16, 17), "f")
for _ in range(20):
    counted(x, x[0], {})
"""
STUDY = """
name: pages
ops: rmsnorm
shapes: [256x17, 16x17]
variants:
  one: {python: k.py:counted, arrays: numpy, params: {temporaries: 1}}
  four: {python: k.py:counted, arrays: numpy, params: {temporaries: 4}}
compare: one/four
protocol: {blocks: 1, sample_ms: 0.02}
"""
PAGES_OF_A_TEMPORARY = 256


def pays_for_pages(folder, temporaries):
    counts = (folder / f"faults-{temporaries}-16").read_text().split()
    return statistics.median(map(int, counts[-8:])) > PAGES_OF_A_TEMPORARY


def test_new_pages_cost_what_they_do_in_a_plain_loop_whatever_case_ran_before(tmp_path):
    source = RMSNORM_PY + COUNTS_FAULTS
    assert try_study(write_study(tmp_path, STUDY, k_py=source), tmp_path).passed("four")
    for temporaries, pays in (1, False), (4, True):
        script = source + PLAIN_LOOP.format(temporaries)
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        assert pays_for_pages(tmp_path, temporaries) == pays
        assert pays_for_pages(tmp_path / "builds", temporaries) == pays


def test_the_users_own_settings_apply_and_go_on_record(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "0")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", str(1 << 30))
    study = write_study(tmp_path, STUDY, k_py=RMSNORM_PY + COUNTS_FAULTS)
    assert try_study(study, tmp_path).passed("four")
    assert not pays_for_pages(tmp_path / "builds", 4)
    shell = {"MALLOC_MMAP_MAX_": "0", "LD_PRELOAD": "/home/me/libjemalloc.so", "HOME": "/home/me"}
    recorded = environment.recorded(read_study(study), shell)
    assert {name: recorded.get(name) for name in shell} == {
        "MALLOC_MMAP_MAX_": "0",
        "LD_PRELOAD": "libjemalloc.so",
        "HOME": None,
    }


def test_a_cuda_allocator_that_cannot_share_memory_gives_way_to_torchs_own(tmp_path):
    study = read_study(write_study(tmp_path, STUDY, k_py=RMSNORM_PY + COUNTS_FAULTS))
    shell = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync,max_split_size_mb:64"}
    for found in (environment.recorded(study, shell), environment.worker_environment(study, shell)):
        assert found["PYTORCH_CUDA_ALLOC_CONF"] == "backend:native,max_split_size_mb:64"


@pytest.mark.parametrize(
    "name",
    [
        "ONEDNN_MAX_CPU_ISA",
        "NVIDIA_TF32_OVERRIDE",
        "TRITON_DEBUG",
        "DISABLE_PTXAS_OPT",
        "XLA_FLAGS",
    ],
)
def test_a_switch_that_changes_the_code_reaches_a_worker_only_on_record(tmp_path, name):
    study, shell = read_study(write_study(tmp_path)), {name: "1"}
    reaches = name in environment.worker_environment(study, shell)
    assert reaches == (name in environment.recorded(study, shell))


OVERRUNS_ITS_SCRATCH = """
extern "C" int64_t overruns_scratch_bytes(const int64_t *) { return 64; }
extern "C" void overruns(void *const *buffers, const int64_t *dims) {
  static_cast<float *>(buffers[3])[16] = 1;
  rmsnorm(buffers, dims);
}
"""


@needs_compiler
def test_scratch_is_guarded_in_the_worker_and_in_a_variants_own_process(tmp_path):
    text = """{name: scratch, ops: rmsnorm, shapes: 3x17, boundaries: [native, e2e], compare: a/b,
      variants: {a: {cpp: "a.cpp:overruns"}, b: {cpp: "a.cpp:rmsnorm"}},
      protocol: {blocks: 1, sample_ms: 0.02}}"""
    study = write_study(tmp_path, text, a_cpp=RMSNORM_CPP + OVERRUNS_ITS_SCRATCH)
    tried = try_study(study, tmp_path)
    assert [outcome.fault.cause for outcome in tried.outcomes("a")] == ["guard", "guard"]
    assert tried.passed("b")
