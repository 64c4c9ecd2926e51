"""What a CPU's caches hold when a call is timed."""

import pytest
from studykit import RMSNORM_CPP, SMALL_STUDY, write_study
from trustkit import RMSNORM_PY, needs_compiler, try_study

from kernelstudy.study.parsing.study_file import read_study

NOTES_ITS_INPUTS_CPP = """
#include <stdio.h>
extern "C" void noting(void *const *buffers, const int64_t *dims) {
  static FILE *file = fopen("cpp", "a");
  fprintf(file, "%p %g\\n", buffers[0], *(float *)buffers[0]), fflush(file);
  rmsnorm(buffers, dims);
}
"""
NOTES_ITS_INPUTS_PY = """
def noting(x, w):
    with open("python", "a") as file:
        print(x.ctypes.data, x[0, 0], file=file)
    return rmsnorm(x, w)
"""
COLD = """
name: cold
ops: rmsnorm
shapes: 3x17
boundaries: [native, e2e]
variants:
  cpp: {cpp: kernel.cpp:noting}
  python: {python: kernel.py:noting, arrays: numpy}
  program: {command: python kernel.py}
compare: cpp/python
protocol: {blocks: 1, sample_ms: 100, cache: cold}
"""


@pytest.mark.parametrize(("device", "cache"), [("cpu", "warm"), ("cuda", "cold")])
def test_a_run_says_what_its_caches_were(tmp_path, device, cache):
    text = f"device: {device}\n" + SMALL_STUDY.replace("cpp: kernel.cpp:rmsnorm", "baseline: copy")
    assert read_study(write_study(tmp_path, text)).protocol.cache == cache


@needs_compiler
@pytest.mark.long
def test_cold_calls_rotate_through_other_buffers_with_other_values(tmp_path):
    sources = {"kernel_cpp": RMSNORM_CPP + NOTES_ITS_INPUTS_CPP}
    study = write_study(tmp_path, COLD, kernel_py=RMSNORM_PY + NOTES_ITS_INPUTS_PY, **sources)
    tried = try_study(study, tmp_path)
    assert tried.passed("cpp") and not tried.fault("python")
    assert "cache: cold" in tried.outcomes("program")[0].skipped
    for name in ("cpp", "python"):
        calls = tried.round[1].outcome(name).calls
        last = (tmp_path / "builds" / name).read_text().splitlines()[-calls:]
        addresses, values = zip(*map(str.split, last), strict=True)
        assert calls > 1 and len(set(addresses)) == calls and len(set(values)) > calls / 2
