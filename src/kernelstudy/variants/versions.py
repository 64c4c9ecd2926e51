"""The versions of the tools and libraries that affect a run's times, without importing them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.base.errors import MissingError
from kernelstudy.base.hashing import document_hash, file_hash
from kernelstudy.base.system import tool_output
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Study, Variant
from kernelstudy.variants import installed_packages
from kernelstudy.variants.installed_packages import normalized
from kernelstudy.variants.interpreters import Interpreter, interpreter_of
from kernelstudy.variants.kinds.command import installed_program
from kernelstudy.variants.registry import KINDS
from kernelstudy.variants.toolchains import cxx

_LIBRARIES = (
    "numpy",
    "ml_dtypes",
    "torch",
    "triton",
    "mlx",
    "liger_kernel",
    "quack_kernels",
    "onnxruntime",
)
_TOOL = re.compile("python|program|compiler( .*)?")
_MEASURING = (
    "base",
    "model",
    "method",
    "oracle",
    "problems",
    "devices",
    "store",
    "variants",
    "engine",
)


def tool_versions(study: Study, imported: Iterable[str]) -> dict[str, str]:
    """The versions of Python, the compilers, the known libraries, and what variants import.

    `imported` names the packages that variants import, as `version_key` writes them. The keys of an
    earlier result of this function also work.
    """
    keys = [key.partition(" of ") for key in imported]

    def asked(interpreter: Interpreter, owner: str) -> dict[str, str]:
        names = {name for name, _, of in keys if of == owner and not _TOOL.fullmatch(name)}
        return interpreter.ask(
            installed_packages.versions, sorted({*_LIBRARIES, *names}), answer=dict[str, str]
        )

    versions = asked(Interpreter(), "")
    for variant in filter(_has_own_python, study.variants):
        own = asked(interpreter_of(variant), variant.name)
        versions |= {f"{name} of {variant.name}": version for name, version in own.items()}
    for compiler in sorted({"", *map(_compiler_of, study.variants)}):
        if version := compiler_version(compiler):
            versions[compiler_key(compiler)] = version
    for variant in study.variants:
        if variant.command and (program := installed_program(variant)):
            versions[f"program of {variant.name}"] = f"sha256 {file_hash(program)}"
        versions |= _hashes_in_place(variant)
    return versions


def version_key(distribution: str, variant: Variant) -> str:
    name = normalized(distribution) if is_known_library(distribution) else distribution
    return f"{name} of {variant.name}" if _has_own_python(variant) else name


def is_known_library(name: str) -> bool:
    """Whether every run records this library's version, which also covers its dependencies."""
    return normalized(name) in _LIBRARIES


def _has_own_python(variant: Variant) -> bool:
    if capabilities(variant.kind).imported:
        return bool(variant.interpreter or variant.env)
    return "PYTHONPATH" in variant.env


def _hashes_in_place(variant: Variant) -> dict[str, str]:
    """Hashes of the files that the variant loads from outside the run, by name.

    Files of the same name share one hash.
    """
    places: dict[str, list[Path]] = {}
    for place in map(Path, filter(os.path.isabs, variant.files)):
        places.setdefault(f"{place.name} of {variant.name}", []).append(place)
    return {
        key: f"sha256 {installed_packages.content_hash(paths)}" for key, paths in places.items()
    }


def _compiler_of(variant: Variant) -> str:
    with suppress(MissingError):  # a missing compiler is reported elsewhere
        if (kind := KINDS.get(variant.kind)) and kind.own_compiler:
            return kind.own_compiler(variant.compiler)
    return variant.compiler


def compiler_key(compiler: str = "") -> str:
    return f"compiler {Path(compiler).name}".strip()


def compiler_version(compiler: str = "") -> str:
    lines = tool_output(cxx.compiler_command(compiler), "--version").split("\n")
    return next((line for line in lines if re.search(r"\d\.\d", line)), lines[0])


def measuring_code_hash() -> str:
    files = (
        path
        for folder in _MEASURING
        for path in (shipped.PACKAGE / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    )
    return document_hash({str(p.relative_to(shipped.PACKAGE)): file_hash(p) for p in files})
