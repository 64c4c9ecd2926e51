"""Build the CPU kernels with each compiler and instruction set, and run them between guards."""

import functools
import io
import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
from studykit import BUILD_CACHE

from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import document_hash, file_hash
from kernelstudy.model.dtypes import numpy_dtype

HERE = Path(__file__).parent
KERNELS = HERE.parents[2] / "kernels" / "cpu"
X86 = platform.machine() == "x86_64"
DTYPES = ("float32", "float16", "bfloat16")
SANITIZED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# GCC 12 warns of the registers that its own AVX-512 intrinsics leave undefined.
_WARNINGS = ("-Wall", "-Wextra", "-Werror", "-Wno-uninitialized")
_COMMON = ("-std=c++17", "-fPIC", "-ffp-contract=off", *_WARNINGS)
# A leak check needs ptrace, which containers often refuse; the kernels allocate nothing.
_ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive"}


@dataclass(frozen=True)
class Toolchain:
    name: str
    compiler: str
    flags: tuple[str, ...]
    needs: str = ""  # the macros that -march=native defines on a host that can run this
    emulator: tuple[str, ...] = ()

    def __str__(self):
        return self.name


_AVX2, _AVX512 = "-march=haswell", "-march=skylake-avx512"
HOST = Toolchain("host", "c++", ("-O3", "-march=native"))
GCC_AVX2 = Toolchain("gcc-avx2-asan", "g++", (_AVX2, *SANITIZED), "__AVX2__")
CLANG_AVX2 = Toolchain("clang-avx2-asan", "clang++", (_AVX2, *SANITIZED), "__AVX2__")
GCC_AVX512 = Toolchain("gcc-avx512-asan", "g++", (_AVX512, *SANITIZED), "__AVX512BW__")
CLANG_AVX512 = Toolchain("clang-avx512", "clang++", (_AVX512, "-O3"), "__AVX512BW__")
# The kernels take SSE4a as the sign of an AMD core, so these run only on one.
_ZEN = (_AVX512, "-mavx512vbmi", "-msse4a")
GCC_ZEN = Toolchain("gcc-zen", "g++", (*_ZEN, "-O2"), "__AVX512BW__ __SSE4A__")
CLANG_ZEN = Toolchain("clang-zen-asan", "clang++", (*_ZEN, *SANITIZED), GCC_ZEN.needs)
PLAIN = Toolchain("gcc-sse2", "g++", ("-march=x86-64", "-O2"), "__SSE2__")
NEON = Toolchain(
    "gcc-neon",
    "aarch64-linux-gnu-g++",
    ("-O2", "-fsanitize=undefined", "-fno-sanitize-recover=all"),
    emulator=("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"),
)
OTHERS = (GCC_AVX2, CLANG_AVX2, GCC_AVX512, CLANG_AVX512, NEON, PLAIN)


def _call(command, stdin=b""):
    environment = os.environ | _ENVIRONMENT
    return subprocess.run(command, input=stdin, capture_output=True, env=environment, check=False)


def succeed(command, stdin=b""):
    done = _call(command, stdin)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stderr.decode()[:4000]}"
    return done.stdout


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="cpu-kernels-")


def _new_path(name):
    return Path(tempfile.mkdtemp(dir=_folder().name)) / name


@functools.cache
def _macros(compiler, *flags):
    return _call([compiler, *flags, "-dM", "-E", "-xc++", "-"]).stdout.decode()


@functools.cache
def _links(compiler, *flags):
    command = [compiler, *flags, "-xc++", "-", "-o", _new_path("empty")]
    return _call(command, b"int main() {}").returncode == 0


def require_compiler(toolchain):
    if not shutil.which(toolchain.compiler):
        pytest.skip(f"{toolchain.compiler} is not installed")


def require(toolchain):
    require_compiler(toolchain)
    if toolchain.emulator and not shutil.which(toolchain.emulator[0]):
        pytest.skip(f"{toolchain.emulator[0]} is not installed")
    for macro in toolchain.needs.split():
        if macro not in _macros(toolchain.compiler, "-march=native"):
            pytest.skip(f"this processor lacks {macro.strip('_')}")
    if not _links(toolchain.compiler, *toolchain.flags):
        pytest.skip(f"{toolchain.compiler} cannot link with {' '.join(toolchain.flags)}")


def has_openmp(toolchain):
    return _links(toolchain.compiler, "-fopenmp")


@functools.cache
def _compiler(toolchain):
    """The command, with immintrin.h precompiled: parsing it is most of a kernel's build."""
    openmp = ["-fopenmp"] if toolchain is HOST and has_openmp(toolchain) else []
    command = (toolchain.compiler, *_COMMON, *toolchain.flags, *openmp)
    if "__AVX2__" not in _macros(*command):
        return command
    header = _cached(command, "intrinsics.h")
    if not Path(f"{header}.gch").exists():
        write_bytes(header, b"#include <immintrin.h>\n")
        os.utime(header, (1, 1))  # clang refuses a header that is newer than what it compiled
        _compile([*command, "-xc++-header", header], Path(f"{header}.gch"))
    return (*command, "-include", header)


def compile_command(toolchain, source, shape, dtype, threads=1, **params):
    macros = {f"KS_{name.upper()}": index for index, name in enumerate(DTYPES)}
    macros |= {"KS_DTYPE": DTYPES.index(dtype), "KS_THREADS": threads}
    macros |= {f"KS_DIM{index}": size for index, size in enumerate(shape)}
    macros |= {name.upper(): value for name, value in params.items()}
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    return [*_compiler(toolchain), f"-I{KERNELS}", *defines, source]


@functools.cache
def _sources_hash():
    files = [*KERNELS.iterdir(), *HERE.glob("*.cpp"), *HERE.glob("*.h")]
    return document_hash({file.name: file_hash(file) for file in files if file.is_file()})


def _cached(command, name, *contents):
    """The compiler's macros stand for its version, and for the processor behind -march=native."""
    key = [*map(str, command), _macros(command[0], "-march=native"), _macros(command[0]), *contents]
    return BUILD_CACHE / "cpu" / document_hash(key)[:20] / name


def _compile(command, target):
    """Whole or not at all, since test processes share the cache."""
    target.parent.mkdir(parents=True, exist_ok=True)
    succeed([*command, "-o", partial := target.with_name(f"{os.getpid()}.partial")])
    partial.replace(target)


def build(command, *flags):
    if not (path := _cached([*command, *flags], "built", _sources_hash())).exists():
        _compile([*command, *flags], path)
    return path


@functools.cache
def _runner(toolchain):
    command = [toolchain.compiler, *_COMMON, *toolchain.flags, HERE / "run_kernel.cpp"]
    return build(command, "-ldl")


@dataclass(frozen=True)
class Kernel:
    toolchain: Toolchain
    op: object
    library: Path

    def run(self, cases):
        """The results of each (shape, inputs). The shapes may differ in all but their widths."""
        problems = [self.op.problem(shape, inputs[0].dtype.name) for shape, inputs in cases]
        return self.solve(problems, [inputs for _, inputs in cases])

    def solve(self, problems, inputs):
        stream = (a for p, xs in zip(problems, inputs, strict=True) for a in (_head(p), *xs))
        symbol = self.op.name if self.op.pass_ == "forward" else f"{self.op.name}_{self.op.pass_}"
        command = [*self.toolchain.emulator, _runner(self.toolchain), self.library, symbol]
        written = io.BytesIO(succeed(command, b"".join(array.tobytes() for array in stream)))

        def read(tensors):
            return [
                np.frombuffer(written.read(x.size_bytes), numpy_dtype(x.dtype)).reshape(x.shape)
                for x in tensors
            ]

        found = [(read(p.inputs[i] for i in p.mutated), read(p.outputs)) for p in problems]
        return [[*outputs, *mutated] for mutated, outputs in found]


def _head(problem):
    roles = [int(i in problem.mutated) for i in range(len(problem.inputs))]
    pairs = zip_longest((*problem.inputs, *problem.outputs), roles, fillvalue=2)
    tensors = [n for x, role in pairs for n in (x.size_bytes, x.itemsize, role)]
    dims = [*problem.dims, *[0] * 7][:7]
    return np.array([*dims, len(tensors) // 3, *[*tensors, *[0] * 18][:18]], np.int64)


@functools.cache
def kernel(toolchain, op, shape, dtype, threads=1, **params):
    require(toolchain)
    source = KERNELS / f"{op.name}.cpp"
    params |= {} if op.pass_ == "forward" else {"ks_backward": 1}
    command = compile_command(toolchain, source, shape, dtype, threads, **params)
    return Kernel(toolchain, op, build(command, "-shared"))
