"""Find and run nvcc, and collect each kernel's PTX and register count."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kernelstudy.base.errors import MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import document_hash
from kernelstudy.variants.toolchains.cxx import run_compiler

_ARCHITECTURE = re.compile(r"--?(arch|gencode|gpu-architecture|generate-code)\b")
_REGISTERS = re.compile(r"entry function '([^']+)'.*?Used (\d+) registers", re.DOTALL)
_STACK = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame")
_FIRST_SPECIFIC = 9  # from sm_90 on, the suffix `a` enables that GPU's own instructions (wgmma)
WITHOUT_A_GPU = (9, 0)


@dataclass(frozen=True)
class Compiled:
    library: bytes
    ptx: list[str]
    registers: dict[str, int]
    local_bytes: dict[str, int] = field(default_factory=dict)


def require_nvcc(compiler: str = "") -> str:
    homes = (os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    places = ("nvcc", *(f"{home}/bin/nvcc" for home in homes if home))
    if not shutil.which(command := compiler or next(filter(shutil.which, places), "nvcc")):
        raise MissingError(
            f"no CUDA compiler: '{command}' is not found. Install the CUDA toolkit, or set "
            "CUDA_HOME."
        )
    return command


def default_flags(capability: tuple[int, int], own: Sequence[str]) -> list[str]:
    """nvcc's flags, with this GPU's architecture unless the variant's `own` flags name one."""
    major, minor = capability
    number = f"{major}{minor}{'a' if major >= _FIRST_SPECIFIC else ''}"
    # Use -gencode, since -arch=sm_90a would also compile for plain sm_90, which lacks wgmma.
    architecture = f"-gencode=arch=compute_{number},code=sm_{number}"
    flags = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic"]
    return flags if any(map(_ARCHITECTURE.match, own)) else [*flags, architecture]


def compile_cuda(command: Sequence[str], folder: Path, builds: Path, what: str) -> Compiled:
    """Run `command` in `folder`, or return its cached result."""
    kept = builds / f"{document_hash(command)[:16]}.nvcc"
    if not kept.exists():
        builds.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=builds) as scratch:
            library, own = Path(scratch, "library.so"), Path(__file__).with_name("launch_error.cu")
            more = [str(own), "-Xptxas=-v", "--keep", f"--keep-dir={scratch}", "-o", str(library)]
            said = run_compiler([*command, *more], folder, builds, what)
            texts = (
                file.read_text(errors="replace") for file in sorted(Path(scratch).glob("*.ptx"))
            )
            registers = {kernel: int(count) for kernel, count in _REGISTERS.findall(said)}
            ptx = [text for text in texts if ".entry" in text]
            stacks = {name: int(size) for name, size in _STACK.findall(said) if name in registers}
            compiled = Compiled(library.read_bytes(), ptx, registers, stacks)
            write_bytes(kept, msgspec.msgpack.encode(compiled))
    return msgspec.msgpack.decode(kept.read_bytes(), type=Compiled)
