"""Clang, on which Metal's compiler is built, checks the shipped kernels' address spaces.

The simulator tells `constant` from the rest; here `device` and `threadgroup` differ too.
"""

import re
import shutil
import subprocess

import pytest
from operatorkit import input_shapes
from shipped_kernels.metal.metal_checks import load, mx

from kernelstudy.devices.simulator import build
from kernelstudy.problems import OPERATORS

pytestmark = pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")

DECLARATIONS = """
#define device __attribute__((address_space(1)))
#define constant __attribute__((address_space(2)))
#define threadgroup __attribute__((address_space(3)))
#include "prelude.h"
// A class cannot be copied between address spaces; Metal's vectors are built in, like this one.
typedef float pair2 __attribute__((ext_vector_type(2)));
pair2 make_pair2(float, float);
"""


def compile_errors(source):
    source = source.replace("float2(", "make_pair2(").replace("float2", "pair2")
    source = re.sub(r"^threadgroup ", "static threadgroup ", source, flags=re.MULTILINE)
    command = ["clang++", "-std=c++14", "-fsyntax-only", "-w", f"-I{build._CPP}", "-xc++", "-"]
    return subprocess.run(
        command, input=DECLARATIONS + source, capture_output=True, text=True
    ).stderr


def generated(name, shape):
    records, inputs = [], map(mx.zeros, input_shapes(OPERATORS[name], shape))
    mx.export_function(records.append, load(name), *inputs)
    source = next(r["arguments"][1] for r in records if r.get("name") == "CustomKernel")
    return re.sub(r"\[\[.*?]]", "", source)


@pytest.mark.parametrize("shape", [(1, 2), (4, 64)])
@pytest.mark.parametrize("name", ["add_gelu", "rope", "rmsnorm", "layernorm", "softmax"])
def test_every_pointer_keeps_its_address_space(name, shape):
    assert compile_errors(generated(name, shape)) == ""


def test_the_check_refuses_scratch_passed_as_device():
    source = generated("rmsnorm", (4, 64)).replace("threadgroup Value", "device Value")
    assert "no matching function" in compile_errors(source)
