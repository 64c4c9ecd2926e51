"""Find and run the C++ compiler."""

import errno
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelstudy.base.errors import CompileError, MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import bytes_hash, document_hash
from kernelstudy.variants.toolchains.torch_extensions import compiler_lines

COMPILED = re.compile(r"\.(so(\.\d+)*|dylib)$")  # a shared library's name
_LIBOMP_PREFIXES = ("/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")  # Homebrew's
_DIMENSION = re.compile(r"-DKS_(DIM|SIZE)\d+=")


def compiler_command(compiler: str = "") -> str:
    default = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
    return compiler or os.environ.get("CXX") or default


def require_compiler(compiler: str = "") -> str:
    command = compiler_command(compiler)
    if not shutil.which(command):
        raise MissingError(
            f"no C++ compiler: '{command}' is not found. Install g++ or clang++, or set CXX."
        )
    return command


@cache
def default_flags(compiler: str) -> tuple[str, ...]:
    host = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    flags = ["-std=c++17", "-O3", host, "-fPIC", "-shared"]
    flags += _openmp_flags(compiler)
    # Where the compiler has them, these flags stop two variants from sharing static variables.
    flags += [flag for flag in ("-fno-gnu-unique", "-Wl,-Bsymbolic") if _takes(compiler, [flag])]
    return tuple(flags)


def torchs_libomp() -> Path | None:
    """The OpenMP runtime in torch's macOS wheel, if any. Loading a second one would abort."""
    torch = importlib.util.find_spec("torch")
    library = Path(str(torch.origin)).parent / "lib/libomp.dylib" if torch else None
    return library if library and library.exists() else None


def _openmp_flags(compiler: str) -> list[str]:
    """Find flags for OpenMP. Apple's clang rejects -fopenmp, but can use a separate libomp."""
    prefixes = [os.environ.get("OMP_PREFIX"), *_LIBOMP_PREFIXES]
    choices = [["-fopenmp"]]
    if library := torchs_libomp():
        prefixes, choices = [str(library.parents[1])], [["-fopenmp", f"-L{library.parent}"]]
    for prefix in filter(None, prefixes):
        if Path(prefix, "include/omp.h").exists():
            link = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lomp"
            choices.append(["-Xpreprocessor", "-fopenmp", f"-idirafter{prefix}/include", *link])
    for flags in choices:
        if _takes(compiler, flags, "#include <omp.h>\n"):
            return flags
    return ["-fopenmp-simd"] if _takes(compiler, ["-fopenmp-simd"]) else []


def _takes(compiler: str, flags: Sequence[str], source: str = "") -> bool:
    probe = [compiler, "-shared", "-fPIC", "-Werror", *flags, "-xc++", "-", "-o", os.devnull]
    return subprocess.run(probe, input=source.encode(), capture_output=True).returncode == 0


@cache
def _program_hash(command: tuple[str, ...], folder: Path) -> str:
    """Hash the command and its source, without the KS_DIM and KS_SIZE macros that go unused.

    Cases that differ only in those dimensions therefore share one build.
    """
    dimensions = {word[2:].partition("=")[0]: word for word in command if _DIMENSION.match(word)}
    if not dimensions or any(word.startswith("-M") for word in command):
        return document_hash(command)
    # -dD keeps the #defines, since a pragma may use a macro that the preprocessor does not expand.
    done = subprocess.run([*command, "-E", "-P", "-dD"], cwd=folder, capture_output=True)
    if done.returncode or not done.stdout:
        return document_hash(command)
    text = re.sub(rb"(?m)^#define KS_(DIM|SIZE)\d+ \d+\n", b"", done.stdout)
    unread = {word for name, word in dimensions.items() if name.encode() not in text}
    return document_hash([[word for word in command if word not in unread], bytes_hash(text)])


def compile_library(command: Sequence[str], folder: Path, builds: Path, what: str) -> Path:
    """Run `command` in `folder`, unless its library is cached. `what` names it in an error."""
    library = builds / f"{_program_hash(tuple(command), folder)[:16]}.so"
    if library.exists():
        return library
    partial = builds / f"{os.getpid()}.partial"
    builds.mkdir(parents=True, exist_ok=True)
    run_compiler([*command, "-o", str(partial)], folder, builds, what)
    return partial.replace(library)


def run_compiler(command: Sequence[str], folder: Path, builds: Path, what: str) -> str:
    """Run the compiler and return its stderr. Raises CompileError if it fails."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        if "No space left" in done.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(builds))
        shown = compiler_lines(done.stderr)
        message = f"{what} does not compile. Fix it, or its params or flags:\n{shown}"
        raise CompileError(message, done.stdout + done.stderr)
    return done.stderr


def compile_text(source: str, builds: Path, compiler: str = "") -> tuple[Path, list[str]]:
    """Compile C++ that kernelstudy supplies; return the library and the command."""
    file = builds / f"{document_hash(source)[:16]}.cpp"
    write_bytes(file, source.encode())
    compiler = require_compiler(compiler)
    command = [compiler, *default_flags(compiler), file.name]
    return compile_library(command, builds, builds, "generated code"), command
