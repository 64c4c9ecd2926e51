import math
import shutil
import subprocess
import sysconfig
from importlib.util import module_from_spec, spec_from_file_location
from unittest import mock

import numpy as np
import pytest

from kernelstudy.model.records import Kernel
from kernelstudy.variants.calls.native_calls import NativeShare
from kernelstudy.variants.own_share import on_a_gpu

SOURCE = """
@triton.jit
def fused(x): ...
cuda = "template <int N> __global__ void __launch_bounds__(256) reduce_kernel(float *x) {}"
"""
EXTENSION = """
#include <Python.h>
static PyObject *spin(PyObject *self, PyObject *none) {
  for (volatile int i = 0; i < 100000; i++) {}
  Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"spin", spin, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "any", 0, 0, methods};
PyMODINIT_FUNC INIT(void) { return PyModuleDef_Init(&module); }
"""


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("fused", 0.25),
        ("void (anonymous namespace)::reduce_kernel<4>(float*)", 0.25),
        ("void at::native::reduce_kernel<512, 1>(at::native::ReduceOp)", 0),
        ("triton_poi_fused_add_0", 0),
    ],
)
def test_a_kernel_is_a_variants_own_if_its_source_defines_it(name, share):
    assert on_a_gpu([Kernel(name, 1, 1.0), Kernel("sm90_xmma_gemm", 1, 3.0)], [SOURCE]) == share


def test_the_share_is_unknown_where_the_profiler_saw_nothing():
    assert on_a_gpu([], [SOURCE]) is None


def extension(folder, name):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    folder.mkdir(exist_ok=True)
    file, init = folder / "built.so", f"-DINIT=PyInit_{name.rpartition('.')[2]}"
    flags = "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", init
    subprocess.run(["cc", *flags, "-xc", "-", "-o", file], input=EXTENSION, text=True, check=True)
    return module_from_spec(spec_from_file_location(name, file))


def share_of(call):
    pytest.importorskip("torch")
    return NativeShare().run(mock.Mock(), call, None, ())


@pytest.mark.parametrize("name", ["mine.kernel", "queue", "pybind11_add", "numpy.fused"])
def test_an_extension_is_a_variants_own_whatever_its_name(tmp_path, name):
    spin = extension(tmp_path, name).spin
    assert share_of(lambda: spin()) > 0


@pytest.mark.parametrize("folder", ["inductor", "site-packages"])
def test_inductors_code_and_an_installed_extension_are_not_its_own(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    spin = extension(tmp_path / folder, "mine").spin
    assert share_of(lambda: spin()) == 0


def test_python_numpy_and_torch_are_not_its_own():
    torch = pytest.importorskip("torch")

    def call():
        x = torch.from_numpy(np.zeros(3)).sin()
        return [].append(math.sqrt(len(torch.ops.aten.add(x, x))))

    assert share_of(call) == 0


def test_the_search_for_ctypes_functions_is_no_part_of_the_call(tmp_path, monkeypatch):
    profiler = pytest.importorskip("torch.autograd.profiler")
    spin, profile = extension(tmp_path, "mine").spin, profiler.profile()

    def get_objects():
        with profiler.record_function("search"):
            return []

    monkeypatch.setattr(profiler, "profile", lambda: profile)
    monkeypatch.setattr("gc.get_objects", get_objects)
    share_of(lambda: spin())
    (search,) = (event for event in profile.function_events if event.name == "search")
    assert search.cpu_parent is None
