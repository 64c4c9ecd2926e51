"""Describe the machine and its tools, without naming it and without importing them."""

import platform
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import psutil

from kernelstudy import shipped
from kernelstudy.devices import DEVICES
from kernelstudy.evidence.hashing import document_hash, file_hash
from kernelstudy.evidence.provenance import GitState
from kernelstudy.evidence.records import Machine
from kernelstudy.study.fields import usable_cores
from kernelstudy.study.model import Study
from kernelstudy.variants import toolchain
from kernelstudy.variants.command import installed_program

_FEATURES = {
    "avx2",
    "fma",
    "f16c",
    "avx512f",
    "avx512bw",
    "avx512_bf16",
    "avx512_fp16",
    "asimd",
    "sve",
}
_LIBRARIES = ("numpy", "ml_dtypes", "torch", "triton", "mlx", "liger_kernel")
_MEASURING = ("devices", "evidence", "measure", "operators", "simulator", "study", "variants")


def describe_machine(device: str) -> Machine:
    info: dict[str, str] = {}
    if Path("/proc/cpuinfo").exists():
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            info.setdefault(key.strip(), value.strip())
    cpu = info.get("model name") or tool_output("sysctl", "-n", "machdep.cpu.brand_string")
    if "cpu family" in info:  # a hypervisor may give only the brand
        cpu += f" (family {info['cpu family']}, model {info.get('model')})"
    gpu, driver = DEVICES[device].describe()
    return Machine(
        cpu=cpu or info.get("CPU part", platform.machine()),
        architecture=platform.machine(),
        system=platform.system(),
        cores=usable_cores(),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        features=tuple(sorted(_FEATURES & {*info.get("flags", info.get("Features", "")).split()})),
        gpu=gpu,
        driver=driver,
    )


def tool_versions(study: Study, imported: Iterable[str]) -> dict[str, str]:
    """Of Python, the compilers, the known libraries, and any others that variants import."""
    versions = {"python": platform.python_version()}
    for library in sorted({*_LIBRARIES, *imported}):
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            continue
    for compiler in sorted({variant.compiler for variant in study.variants} | {""}):
        if version := compiler_version(compiler):
            versions[compiler_key(compiler)] = version
    for variant in study.variants:
        if variant.command and (program := installed_program(variant)):
            versions[f"program of {variant.name}"] = f"sha256 {file_hash(program)}"
    return versions


def compiler_key(compiler: str = "") -> str:
    return f"compiler {Path(compiler).name}".strip()


def compiler_version(compiler: str = "") -> str:
    return tool_output(toolchain.compiler_command(compiler), "--version").partition("\n")[0]


def measuring_code_hash() -> str:
    files = (
        path
        for folder in _MEASURING
        for path in (shipped.PACKAGE / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    )
    return document_hash({str(p.relative_to(shipped.PACKAGE)): file_hash(p) for p in files})


def git_state(folder: Path, used: Iterable[Path]) -> GitState | None:
    """Dirty if a tracked file has changed, or if one that is `used` was never added."""
    git = ("git", "--no-optional-locks", "-C", str(folder))
    commit = tool_output(*git, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    top = tool_output(*git, "rev-parse", "--show-toplevel")
    inside = [str(path) for path in map(Path.resolve, used) if path.is_relative_to(top)]
    new = ("--literal-pathspecs", "ls-files", "--others", "--exclude-standard", "--", *inside)
    changed = tool_output(*git, "status", "--porcelain", "--untracked-files=no")
    return GitState(commit, bool(changed or (inside and tool_output(*git, *new))))


def tool_output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
