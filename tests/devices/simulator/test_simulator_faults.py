"""What the simulator refuses, and how it says so."""

import shutil
import subprocess
import sys

import pytest

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.devices import simulator
from kernelstudy.devices.simulator import KernelFault, dispatch

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
SLOTS = "threadgroup float slots[64];"
FAULTS = {
    r"thread 63 .* reads out of bounds: x\[64\], of 64": "out[i] = x[i + 1];",
    r"writes out of bounds: out\[-1\]": "out[int(i) - 1] = 0;",
    "far from every array": "out[i] = x[i - 1];",
    r"out of bounds: slots\[64\]": f"{SLOTS} slots[i + 1] = 0; out[i] = 0;",
    "writes to the input x": "((device float*)x)[i] = 0; out[i] = 0;",
    "returns while thread 0 waits": f"out[i] = 0; if (i > 40) return; {BARRIER}",
    "must reach the same barrier": f"out[i] = 0; if (i < 32) {BARRIER}\n else {BARRIER}",
    r"slots\[\d+\], which thread \d+ read with no": (
        f"{SLOTS} slots[i] = x[i]; {BARRIER} out[i] = slots[0]; if (i == 63) slots[0] = 1;"
    ),
    r"out\[0\] differs between schedules: threads write different": "out[i] = 0; out[0] = x[i];",
    "a lane that is not active": "out[i] = 0; if (i % 2) out[i] = simd_shuffle(x[i], 0);",
    r"reads out\[0\], which nothing has written": "out[i] += x[i];",
    r"1 of the 64 elements of out are never written, from out\[9\]": "if (i != 9) out[i] = 0;",
    "declares 32772 bytes": "threadgroup float big[8193]; out[i] = big[0];",
    "`constant` pointer to x": "constant float* p = x; out[i] = p[i];",
}
NOT_METAL = {
    r"kernel\.metal:\d+.*undeclared_name": "out[i] = undeclared_name;",
    "`double`.*no such type": "double v = x[i]; out[i] = v;",
    "needs an address space": "const float* row = x + i; out[i] = *row;",
    "error": "bfloat v = 0; v = x[i]; out[i] = v;",
}


@pytest.mark.parametrize("message", FAULTS)
def test_undefined_behaviour_is_a_fault(run, message):
    with pytest.raises(KernelFault, match=f"Metal kernel probe: .*{message}"):
        run(FAULTS[message])


@pytest.mark.parametrize("message", NOT_METAL)
def test_what_metal_would_not_compile_is_bad_input(run, message):
    with pytest.raises(InputError, match=message):
        run(NOT_METAL[message])


def test_threadgroups_cannot_share_an_output(run):
    with pytest.raises(KernelFault, match="another threadgroup"):
        run(f"out[i] = x[i]; {BARRIER} out[i] += out[i % 32];", threadgroup=(32, 1, 1))


def test_a_vector_load_cannot_overhang(run):
    with pytest.raises(KernelFault, match=r"reads out of bounds: x\[6[4-6]\]"):
        run("((device float4*)out)[i] = *(const device float4*)(x + 4 * i + 3);", grid=(16, 1, 1))


def test_a_threadgroup_has_a_limit(run):
    with pytest.raises(KernelFault, match="1 to 1024 threads"):
        run("out[i] = 0;", threadgroup=(64, 32, 1))


def test_an_endless_kernel_is_stopped(run, monkeypatch):
    monkeypatch.setattr(dispatch, "TIMEOUT_S", 0.2)
    with pytest.raises(KernelFault, match="still running"):
        run(f"while (x[i] >= 0) {BARRIER}")


@pytest.mark.skipif(not shutil.which("addr2line"), reason="needs addr2line")
def test_a_fault_quotes_its_line(run):
    with pytest.raises(KernelFault, match=r"kernel\.metal:\d+: float v = x\[i \+ 1\];"):
        run("/* two\nlines */\nfloat v = x[i + 1];\nout[i] = v;")


def test_a_kernel_is_compiled_once(run, cache):
    run("out[i] = 1;")
    built = {path: path.stat().st_mtime_ns for path in cache.glob("*/kernel")}
    assert run("out[i] = 1;").tolist() == [1] * 64
    assert built
    assert {path: path.stat().st_mtime_ns for path in cache.glob("*/kernel")} == built


def test_no_compiler_is_a_missing_tool(monkeypatch, tmp_path):
    pytest.importorskip("mlx.core")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingError, match=r"needs a C\+\+ compiler"):
        simulator.install(tmp_path)


def test_importing_the_simulator_does_not_import_mlx():
    script = "import sys, kernelstudy.devices.simulator; sys.exit('mlx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
