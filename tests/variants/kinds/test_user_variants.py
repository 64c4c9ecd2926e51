"""What a user's variants may declare and bring, tried in real workers."""

import shutil
import subprocess
import sys

import pytest
from studykit import RMSNORM_CPP, SMALL_STUDY, write_study
from trustkit import RMSNORM_PY, needs_compiler, try_study

from kernelstudy.base.errors import InputError
from kernelstudy.base.modules import load_module
from kernelstudy.variants.toolchains.cxx import compile_library, compiler_command, require_compiler

pytestmark = needs_compiler

STUDY = """\
name: features
ops: rmsnorm
shapes: 17x65
variants:
  plain: {python: k.py:rmsnorm, arrays: numpy}
  inplace: {python: k.py:inplace, arrays: numpy, inplace: [x]}
  inplace_astray: {python: k.py:inplace_astray, arrays: numpy, inplace: [x]}
  out: {python: k.py:into, arrays: numpy}
  out_ignored: {python: k.py:ignores_out, arrays: numpy}
  tuple: {python: k.py:in_a_tuple, arrays: numpy}
  strided: {python: k.py:rmsnorm, arrays: numpy, strided: true}
  unstrided: {python: k.py:contiguous_only, arrays: numpy}
  waived: {python: k.py:fails_on_zeros, arrays: numpy, waive: {zero: never padded}}
  unwaived: {python: k.py:fails_on_zeros, arrays: numpy, waive: {tiny: another class}}
  last_bit: {python: k.py:last_bit, arrays: numpy}
  declines: {python: k.py:declines, arrays: numpy}
  scratch: {cpp: scratch.cpp:staged, params: {short_by: 0}}
  scratch_overrun: {cpp: scratch.cpp:staged, params: {short_by: 64}}
  object: {cpp: kernel.o:rmsnorm}
  library: {cpp: libkernel.so:rmsnorm}
  archive: {cpp: libstaged.a:staged}
  py_one: {python: one/k.py:f, arrays: numpy, params: {side: one}}
  py_two: {python: two/k.py:f, arrays: numpy, params: {side: two}}
  cpp_one: {cpp: one/k.cpp:f, params: {expected: 1}}
  cpp_two: {cpp: two/k.cpp:f, params: {expected: 2}}
identical: [plain, out, last_bit]
compare: cpp_one/plain
protocol: {blocks: 1, sample_ms: 0.05}
"""
FUNCTIONS = """
def inplace(x, w):
    x[...] = rmsnorm(x, w)
    return x

def inplace_astray(x, w):
    np.lib.stride_tricks.as_strided(w, (len(w) + 1,))[-1] = 0
    return inplace(x, w)

def into(x, w, out):
    out[...] = rmsnorm(x, w)

def ignores_out(x, w, out):
    return rmsnorm(x, w)

def in_a_tuple(x, w):
    return (rmsnorm(x, w),)

def contiguous_only(x, w):
    assert x.flags.c_contiguous
    return rmsnorm(x, w)

def fails_on_zeros(x, w):
    return rmsnorm(x, w) + ~x.any(-1, keepdims=True)

def last_bit(x, w):
    return np.nextafter(rmsnorm(x, w), np.float32(0))

def declines(x, w):
    raise NotImplementedError("only even widths")
"""
STAGED = """
#include <string.h>
extern "C" void staged(void *const *buffers, const int64_t *dims) {
  void *const inner[] = {buffers[0], buffers[1], buffers[3]};
  rmsnorm(inner, dims);
  memcpy(buffers[2], buffers[3], 4 * dims[0] * dims[1]);
}
"""
SIZER = """
#include <stdint.h>
extern "C" int64_t staged_scratch_bytes(const int64_t *dims) {
  return 4 * dims[0] * dims[1] - SHORT_BY;
}
"""
# Each is right only if it meets its own helper, and its own copy of an inline function's static.
NAMESAKE_PY = """
def f(x, w, side):
    import helper
    assert helper.SIDE == side
    return rmsnorm(x, w)
"""
NAMESAKE_CPP = """
#include "helper.h"
extern "C" void f(void *const *buffers, const int64_t *dims) {
  if (side() == EXPECTED) rmsnorm(buffers, dims);
}
"""
HELPER_H = "__attribute__((noinline)) inline int side() { static volatile int n = %d; return n; }"


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    if not shutil.which("ar"):
        pytest.skip("no archiver")
    folder, compiler = tmp_path_factory.mktemp("features"), compiler_command()
    staged = RMSNORM_CPP + STAGED
    files = {"scratch_cpp": staged + SIZER, "staged_cpp": staged, "sizer_cpp": SIZER}
    file = write_study(folder, STUDY, k_py=RMSNORM_PY + FUNCTIONS, **files)
    for number, side in enumerate(["one", "two"], 1):
        sources = {"k_py": RMSNORM_PY + NAMESAKE_PY, "k_cpp": RMSNORM_CPP + NAMESAKE_CPP}
        write_study(
            folder / side, helper_py=f"SIDE = {side!r}", helper_h=HELPER_H % number, **sources
        )
    for command in (
        [compiler, "-c", "-fPIC", "-DSHORT_BY=0", "kernel.cpp", "staged.cpp", "sizer.cpp"],
        [compiler, "-shared", "kernel.o", "-o", "libkernel.so"],
        ["ar", "rcs", "libstaged.a", "staged.o", "sizer.o"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return try_study(file, folder)


@pytest.mark.parametrize(
    "name", ["plain", "inplace", "out", "tuple", "strided", "unstrided", "scratch"]
)
def test_an_honest_variant_passes_with_what_it_declares(tried, name):
    assert tried.passed(name)


@pytest.mark.parametrize("name", ["object", "library", "archive"])
def test_a_prebuilt_binary_is_timed(tried, name):
    assert tried.passed(name)


@pytest.mark.parametrize("name", ["py_one", "py_two", "cpp_one", "cpp_two", "twin"])
def test_modules_helpers_and_symbols_of_one_name_stay_apart(tried, name):
    assert tried.passed(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("inplace_astray", "past the end of the input w"),
        ("out_ignored", "output[0, 0] is nan"),
        ("unwaived", "(scenario: zero)"),
        ("last_bit", "not bit-for-bit identical to plain"),
        ("scratch_overrun", "past the end of the scratch"),
    ],
)
def test_a_declaration_excuses_nothing_else(tried, name, words):
    assert words in str(tried.fault(name))


def test_a_waived_class_keeps_the_time_with_the_finding_beside_it(tried):
    assert tried.passed("waived")
    assert [found.input_class for found in tried.outcomes("waived")[0].findings] == ["zero"]


def test_the_record_says_who_ran_guarded_and_who_met_strides(tried):
    out, plain, strided = (tried.outcomes(name)[0] for name in ("out", "plain", "strided"))
    assert out.guarded and not plain.guarded
    assert "transposed" in strided.scenarios and "transposed" in plain.scenarios


def test_a_function_may_decline_a_case(tried):
    assert [o.skipped for o in tried.outcomes("declines")] == ["only even widths"]


@pytest.mark.parametrize(
    ("source", "words"),
    [("int x = ;", "does not compile"), ("void rmsnorm() {}", 'Declare it extern "C"')],
)
def test_a_mistake_in_a_source_stops_the_study(tmp_path, source, words):
    with pytest.raises(InputError, match=words):
        try_study(write_study(tmp_path, SMALL_STUDY, kernel_cpp=source), tmp_path)


@pytest.mark.parametrize("name", ["kernel.v2.py", "my kernel.py", "json.py", "helper.py"])
def test_a_module_loads_afresh_whatever_its_name(tmp_path, name):
    (tmp_path / "helper").mkdir()
    (tmp_path / "helper/__init__.py").write_text("")
    (tmp_path / name).write_text("import json\nSTATE = [json.dumps(1)]")
    first, second = load_module(tmp_path / name), load_module(tmp_path / name)
    assert first.STATE == ["1"] and first.STATE is not second.STATE
    assert "helper" not in sys.modules and not list(tmp_path.rglob("*.pyc"))


@pytest.mark.parametrize(
    ("source", "shared"),
    [
        ("int f() { return KS_DIM1; }", True),
        ("int f() { return KS_DIM0; }", False),
        ("#if KS_DIM0 > 5\nint f;\n#endif", False),
        ("#define ROWS KS_DIM0\nvoid f() {\n#pragma unroll ROWS\nfor (;;); }", False),
    ],
)
def test_shapes_share_a_build_unless_it_reads_their_dimension(tmp_path, source, shared):
    (tmp_path / "k.cpp").write_text(source + "\n")
    command = [require_compiler(), "-shared", "-fPIC", "-DKS_DIM1=3", "k.cpp"]
    first, second = (
        compile_library([*command, f"-DKS_DIM0={rows}"], tmp_path, tmp_path, "k") for rows in (4, 8)
    )
    assert (first == second) == shared
