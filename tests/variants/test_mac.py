"""What differs on a Mac, with stand-ins for MLX, Apple's clang and its objdump."""

import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from studykit import write_study
from trustkit import needs_compiler

from kernelstudy.engine.processes.environment import worker_environment
from kernelstudy.model.records import Build
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.variants.calls.c_entries import load_library
from kernelstudy.variants.toolchains import cxx
from kernelstudy.variants.toolchains.disassembly import with_disassembly

MLX_WITH_A_GPU = """
cpu, default = "cpu", "gpu"

def set_default_device(device):
    global default
    default = device
"""
START = "from kernelstudy.devices.registry import start_device; start_device({!r}, None)"
IMPORT = "import mlx.core as mx"


@pytest.mark.parametrize(
    ("steps", "default"),
    [
        ([START.format("cpu"), IMPORT], "cpu"),
        ([IMPORT, START.format("cpu")], "cpu"),
        ([START.format("metal"), IMPORT], "gpu"),
    ],
)
def test_mlx_runs_on_the_studys_device(tmp_path, steps, default):
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx/__init__.py").touch()
    (tmp_path / "mlx/core.py").write_text(MLX_WITH_A_GPU)
    command = [sys.executable, "-c", "; ".join([*steps, "print(mx.default)"])]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == default


def script(file, text):
    file.write_text(f"#!/bin/bash\n{text}\n")
    file.chmod(0o755)
    return str(file)


@pytest.fixture
def apple_clang(tmp_path):
    """It takes -fopenmp only for its preprocessor, and has no libomp of its own."""
    text = f"""
case " $* " in
  *" -Xpreprocessor -fopenmp "*) [[ $* == *"-L{tmp_path}/omp/lib "*-lomp* ]]; exit ;;
  *" -fopenmp "*) echo "clang: error: unsupported option '-fopenmp'" >&2; exit 1 ;;
esac
exec {cxx.compiler_command()} "$@"
"""
    return script(tmp_path / "c++", text)


@needs_compiler
def test_apples_clang_gets_the_simd_pragmas_without_libomp(apple_clang):
    flags = cxx.default_flags(apple_clang)
    assert "-fopenmp-simd" in flags and "-fopenmp" not in flags


@needs_compiler
def test_apples_clang_gets_the_libomp_that_omp_prefix_names(apple_clang, tmp_path, monkeypatch):
    (tmp_path / "omp/include").mkdir(parents=True)
    (tmp_path / "omp/include/omp.h").touch()
    monkeypatch.setenv("OMP_PREFIX", str(tmp_path / "omp"))
    monkeypatch.setattr(cxx, "torchs_libomp", lambda: None)
    monkeypatch.setenv("OMP_DYNAMIC", "true")
    assert f"-Wl,-rpath,{tmp_path}/omp/lib" in cxx.default_flags(apple_clang)
    environment = worker_environment(read_study(write_study(tmp_path)), os.environ)
    assert "OMP_PREFIX" in environment and "OMP_DYNAMIC" not in environment


@needs_compiler
def test_torchs_libomp_is_the_one_that_is_linked_and_loaded(apple_clang, tmp_path, monkeypatch):
    """As in torch's wheel, the library's own name for itself leads to no file."""
    runtime, user = tmp_path / "omp/lib/libomp.dylib", tmp_path / "user.so"
    for folder in ("omp/lib", "omp/include", "other/include"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "omp.h").touch()
    build = [cxx.compiler_command(), "-shared", "-fPIC", "-xc++", "-", "-o"]
    named = "-Wl,-install_name" if sys.platform == "darwin" else "-Wl,-soname"
    subprocess.run([*build, runtime, f"{named},absent"], input=b"int n = 7;", check=True)
    source = b'extern int n; extern "C" int f() { return n; }'
    subprocess.run([*build, user, "-xnone", runtime], input=source, check=True)
    monkeypatch.setenv("OMP_PREFIX", str(tmp_path / "other"))
    torch = mock.Mock(origin=tmp_path / "omp/__init__.py")
    monkeypatch.setattr(cxx.importlib.util, "find_spec", {"torch": torch}.get)
    assert f"-L{runtime.parent}" in cxx.default_flags(apple_clang)
    assert load_library(user).f() == 7


@pytest.mark.parametrize(
    "body",
    [
        "x[0] *= {}f;",
        "for (int i = 0; i < 4; ++i) x[i] *= {}f + i;",
        "static const float table[] = {{1, 2, 3, 4, {}f}}; x[0] = table[int(x[1])];",
    ],
)
def test_mach_o_code_that_differs_only_in_a_constant_has_another_hash(tmp_path, monkeypatch, body):
    clang, objdump = shutil.which("clang++"), shutil.which("llvm-objdump")
    if not (clang and objdump):
        pytest.skip("needs clang++ and llvm-objdump")
    script(tmp_path / "objdump", f'exec {objdump} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def machine_code(constant):
        source = f'extern "C" void f(float *x) {{ {body.format(constant)} }}'
        command = [clang, "--target=x86_64-apple-macos14", "-O2", "-c", "-xc++", "-", "-o", "f.o"]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
        return with_disassembly(mock.Mock(), Build(), [tmp_path / "f.o"], "f").machine_code

    assert machine_code(1.5) == machine_code(1.5) != machine_code(2.5)
