"""Compiles a translated kernel into a program, once for each source and compiler."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.devices.simulator.translate import Translation

_CPP = Path(__file__).with_name("cpp")
_FLAGS = ("-std=c++14", "-fPIE", "-fno-exceptions", "-fno-strict-aliasing", f"-I{_CPP}")
_KERNEL_FLAGS = (
    "-O1",
    "-gdwarf-4",  # addr2line misreads Clang's version 5
    "-g1",
    "-fsanitize=thread",  # only for its hooks on loads and stores: see memory.cpp
    "-fno-builtin",  # keeps loops from becoming memset calls, which have no hooks
    "-ffp-contract=off",
    "-Werror=narrowing",
    "-Werror=return-type",
    "-Werror=vla",
)
_CLANG_FLAGS = ("-mllvm", "-tsan-instrument-read-before-write")
_RUNTIME = ("main", "memory", "scheduler")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    kernel_flags: tuple[str, ...]
    digest: str  # a hash of the compiler, its flags and the simulator's C++ sources


@dataclass(frozen=True)
class Program:
    kernel: Translation
    binary: Path
    source: Path  # the generated Metal, whose lines the messages cite


def find_compiler() -> Compiler:
    """$CXX, with any flags in it, or else the first compiler on the path."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["clang++"], ["c++"]]:
        if path := shutil.which(command[0]):
            return _identify((path, *command[1:]))
    cause = f"CXX names {chosen[0]}, which was not found" if chosen else "none was found"
    raise MissingError(
        f"the Metal simulator needs a C++ compiler, and {cause}: install g++ or clang++, or set CXX"
    )


@cache
def _identify(command: tuple[str, ...]) -> Compiler:
    sources = [path.read_text() for path in sorted(_CPP.iterdir())]
    version = _run([*command, "--version"]).stdout
    flags = (*_FLAGS, *_KERNEL_FLAGS, *(_CLANG_FLAGS if "clang" in version else ()))
    return Compiler(command, flags, _digest(*command, version, *flags, *sources))


def build(compiler: Compiler, folder: Path, kernel: Translation) -> Program:
    home = folder / _digest(compiler.digest, kernel.metal, kernel.cpp)
    program = Program(kernel, home / "kernel", home / "kernel.metal")
    if program.binary.exists():
        return program
    runtime = _build_runtime(compiler, folder)
    with _staged(program.source) as staged:
        staged.write_text(kernel.metal)
    with _staged(program.binary) as staged:
        unit, code = staged.with_suffix(".cpp"), staged.with_suffix(".o")
        origin = json.dumps(str(program.source), ensure_ascii=False)
        unit.write_text(f'#include "prelude.h"\n#line 1 {origin}\n{kernel.cpp}')
        done = _run([*compiler.command, *compiler.kernel_flags, "-c", unit, "-o", code])
        if done.returncode == 0:
            done = _run([*compiler.command, "-pie", code, *runtime, "-ldl", "-o", staged])
        if done.returncode:
            raise InputError(_compile_error(kernel.name, done.stderr))
    return program


def _build_runtime(compiler: Compiler, folder: Path) -> list[Path]:
    objects = [folder / compiler.digest / f"{name}.o" for name in _RUNTIME]
    for target in objects:
        if target.exists():
            continue
        with _staged(target) as staged:
            source = _CPP / f"{target.stem}.cpp"
            done = _run([*compiler.command, *_FLAGS, "-O2", "-c", source, "-o", staged])
            if done.returncode:
                raise MissingError(
                    f"{compiler.command[0]} cannot build the Metal simulator: "
                    f"set CXX to g++ or clang++\n{done.stderr}"
                )
    return objects


def _compile_error(name: str, messages: str) -> str:
    lines = messages.splitlines()
    first = next((i for i, line in enumerate(lines) if "error" in line), 0)
    shown = "\n".join(lines[max(first - 3, 0) : first + 16])
    if "constant_pointer" in shown:
        shown += (
            "\nMLX passes an input of fewer than 8 elements as `constant`, not `device`: "
            "hold its pointer in `auto` or a template parameter."
        )
    return f"Metal kernel {name} does not compile in the simulator:\n{shown}"


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a temporary path, then rename it to `target`, so no process reads a partial file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        staged = Path(folder, target.name)
        yield staged
        staged.replace(target)


def _run(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:20]
