"""One problem with several dtypes, a scalar and a mutated input, for every kind of variant."""

import pytest
from studykit import write_study
from trustkit import needs_compiler, try_study

pytestmark = needs_compiler
OPERATOR = """
import numpy as np
from kernelstudy import Tensor

def inputs(M, N):
    return {
        "x": Tensor((M, N)),
        "total": Tensor((M, N), mutated=True),
        "step": 0.25,
        "column": Tensor((M,), "int32", low=0, high=N),
    }

def outputs(M, N):
    return {"picked": Tensor((M,)), "odd": Tensor((M,), "int8")}

def reference(x, total, step, column):
    total += step * x
    return x[np.arange(len(x)), column], column % 2
"""
PYTHON = """
import numpy as np

def right(x, total, step, column):
    total += np.float32(step) * x
    return x[np.arange(len(x)), column], (column % 2).astype(np.int8)

def as_floats(*given):
    picked, odd = right(*given)
    return picked, odd.astype(np.float32)

def forgets(x, total, step, column):
    return right(x, total.copy(), step, column)

def one_integer_off(*given):
    picked, odd = right(*given)
    odd[-1] += 1
    return picked, odd

def overwrites(x, total, step, column):
    answer = right(x, total, step, column)
    x[0], column[0] = 0, -1
    return answer
"""
CPP = """
#include <stdint.h>
void add(const float *x, float *total, int64_t size);
extern "C" void entry(void *const *b, const int64_t *d) {
  const float *x = (const float *)b[0];
  const int32_t *column = (const int32_t *)b[2];
  add(x, (float *)b[1], d[0] * d[1]);
  for (int64_t r = 0; r < d[0]; ++r) ((float *)b[3])[r] = x[r * d[1] + column[r]];
  for (int64_t r = 0; r < d[0] + OVERRUN; ++r) ((int8_t *)b[4])[r] = r < d[0] && column[r] % 2;
}
"""
UNIT = """
#include <stdint.h>
void add(const float *x, float *total, int64_t size) {
  for (int64_t i = 0; i < size; ++i) total[i] += float(KS_ARG_STEP) * x[i];
}
"""
PROGRAM = """
import os, sys, time
import numpy as np
from variants import right

shape, step = tuple(map(int, os.environ["KS_DIMS"].split())), float(os.environ["KS_ARG_STEP"])
for line in sys.stdin:
    x, total = (np.fromfile(f"input{i}.bin", np.float32).reshape(shape) for i in (0, 1))
    column, start = np.fromfile("input2.bin", np.int32), time.perf_counter_ns()
    picked, odd = right(x, total, step, column)
    spent = time.perf_counter_ns() - start
    picked.tofile("output0.bin"), odd.tofile("output1.bin"), total.tofile("input1.bin")
    print("ns", spent, flush=True)
"""
STUDY = """
name: tensors
ops: accumulate.py
shapes: 7x33
boundaries: [native, e2e]
variants:
  cpp: {cpp: kernel.cpp:entry, sources: unit.cpp, params: {overrun: 0}}
  overrun: {cpp: kernel.cpp:entry, sources: unit.cpp, params: {overrun: 1}}
  program: {command: python program.py}
  right: {python: variants.py:right, arrays: numpy, strided: true}
  as_floats: {python: variants.py:as_floats, arrays: numpy}
  forgets: {python: variants.py:forgets, arrays: numpy}
  one_integer_off: {python: variants.py:one_integer_off, arrays: numpy}
  both_excused: {python: variants.py:overwrites, arrays: numpy, inplace: [x, column]}
  one_excused: {python: variants.py:overwrites, arrays: numpy, inplace: [X]}
  copy: {baseline: copy}
compare: cpp/program
protocol: {blocks: 1, sample_ms: 0.01}
"""


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    files = {"accumulate_py": OPERATOR, "variants_py": PYTHON, "program_py": PROGRAM}
    return try_study(write_study(folder, STUDY, kernel_cpp=CPP, unit_cpp=UNIT, **files), folder)


@pytest.mark.parametrize("name", ["cpp", "program", "twin"])
def test_a_compiled_kernel_and_a_program_pass_at_both_boundaries(tried, name):
    assert tried.passed(name)


@pytest.mark.parametrize("name", ["right", "both_excused"])
def test_a_function_passes(tried, name):
    assert not tried.fault(name) and tried.round[1].outcome(name).times_us


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("overrun", "wrote past the end of the odd, of 7 elements"),
        ("as_floats", "expected float32[7], int8[7]"),
        ("forgets", "total[0, 0] is"),
        ("one_integer_off", "odd[6] is"),
        ("one_integer_off", "; 1 of 245 checked elements is wrong"),
        ("one_excused", "changed the input column"),
    ],
)
def test_a_fault_names_its_tensor(tried, name, words):
    assert words in str(tried.fault(name))


def test_the_copy_serves_several_results_of_several_dtypes(tried):
    assert not tried.fault("copy") and all(r.outcome("copy").times_us for r in tried.round)
