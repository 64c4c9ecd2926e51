"""Find and run the C++ compiler."""

import errno
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import bytes_hash, document_hash

_MESSAGE_LINES = 12
_DIMENSION = re.compile(r"-DKS_DIM\d+=")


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
    # Where they exist: OpenMP, and the two that keep one variant's statics from another's.
    for optional in ("-fopenmp", "-fno-gnu-unique", "-Wl,-Bsymbolic"):
        probe = [compiler, "-shared", "-fPIC", "-Werror", optional, "-xc++", "-", "-o", os.devnull]
        source = b"#include <omp.h>\n" if optional == "-fopenmp" else b""
        if subprocess.run(probe, input=source, capture_output=True).returncode == 0:
            flags.append(optional)
    return tuple(flags)


@cache
def _program_hash(command: tuple[str, ...], folder: Path) -> str:
    """Cases share a build where the source never reads the dimensions in which they differ."""
    dimensions = {word[2:].partition("=")[0]: word for word in command if _DIMENSION.match(word)}
    if not dimensions or any(word.startswith("-M") for word in command):
        return document_hash(command)
    # With its definitions, since a pragma may reach a macro that the preprocessor leaves alone.
    done = subprocess.run([*command, "-E", "-P", "-dD"], cwd=folder, capture_output=True)
    if done.returncode or not done.stdout:
        return document_hash(command)
    text = re.sub(rb"(?m)^#define KS_DIM\d+ \d+\n", b"", done.stdout)
    unread = {word for name, word in dimensions.items() if name.encode() not in text}
    return document_hash([[word for word in command if word not in unread], bytes_hash(text)])


def compile_library(command: Sequence[str], folder: Path, builds: Path, what: str) -> Path:
    """Run `command` in `folder`, once for each program. `what` names the source in an error."""
    library = builds / f"{_program_hash(tuple(command), folder)[:16]}.so"
    if library.exists():
        return library
    partial = builds / f"{os.getpid()}.partial"
    builds.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        [*command, "-o", str(partial)], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        if "No space left" in done.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(builds))
        lines = done.stderr.strip().splitlines()
        first = next((i for i, line in enumerate(lines) if "error" in line), 0)
        shown = "\n".join(lines[max(0, first - 2) :][:_MESSAGE_LINES])
        raise InputError(f"{what} does not compile. Mend it, or its params or flags:\n{shown}")
    return partial.replace(library)


def compile_text(source: str, builds: Path, compiler: str = "") -> tuple[Path, list[str]]:
    """Compile C++ of kernelstudy's own making; return the library and the command."""
    file = builds / f"{document_hash(source)[:16]}.cpp"
    write_bytes(file, source.encode())
    compiler = require_compiler(compiler)
    command = [compiler, *default_flags(compiler), file.name]
    return compile_library(command, builds, builds, "generated code"), command
