"""The versions of all that a run's times rest on, found without importing any of it."""

import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.base.hashing import document_hash, file_hash
from kernelstudy.base.system import tool_output
from kernelstudy.model.study import Study
from kernelstudy.variants import toolchain
from kernelstudy.variants.command import installed_program

_LIBRARIES = ("numpy", "ml_dtypes", "torch", "triton", "mlx", "liger_kernel")
_MEASURING = ("base", "model", "method", "operators", "devices", "store", "variants", "engine")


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
