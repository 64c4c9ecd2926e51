"""Find the libraries outside the run that a variant's binaries load, or its flags link."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kernelstudy.base.credentials import resolved
from kernelstudy.base.system import tool_output
from kernelstudy.study.freezing.walk import Walk
from kernelstudy.variants.toolchains.cxx import COMPILED, compiler_command

_BINARY = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_LISTER = ("otool", "-L") if sys.platform == "darwin" else ("ldd",)
_FOUND = re.compile(r"(?m)^\t(?:\S+ => )?(/.*) \(")
_NOT_FOUND = re.compile(r"(?m)^\t([^\s/]+) => not found")
_RPATH = re.compile(r"-rpath[,=\0](?:-Wl,)?([^,\0]+)")
_LIBRARY_DIR = re.compile(r"\0-L\0?(/[^\0]*)")
# The system's and the compiler's own libraries. They are the same for every variant, and are left
# out.
_RUNTIME = re.compile(
    r"(ld|lib(c|m|mvec|dl|rt|util|pthread|gcc_s|stdc\+\+|c\+\+|gomp|System|python3))[-.]"
)


def behind_frozen(walk: Walk, env: Mapping[str, str]) -> set[Path]:
    """The libraries outside the run that are loaded by the binaries which `walk` copies into it.

    A library that is found only beside such a binary is added to `walk`, to be copied with it.
    """
    found: set[Path] = set()
    listed: set[Path] = set()
    while unlisted := sorted(walk.own.files.keys() - listed):
        listed.update(unlisted)
        for path in unlisted:
            may_be_code = walk.own.files[path] or COMPILED.search(path.name)
            if not may_be_code or walk.read(path)[:4] not in _BINARY:
                continue
            # Run ldd on a copy, since the run will load a copy too. Besides, a file from a git
            # revision is not on the disk.
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, path.name).write_bytes(walk.read(path))
                listing = _listing(Path(folder, path.name), env)
            found |= _libraries(listing)
            for beside in map(path.with_name, _NOT_FOUND.findall(listing)):
                if walk.tree.is_file(beside):
                    walk.add(walk.own, beside, needed=False)
    return found


def behind(binaries: Iterable[Path], env: Mapping[str, str]) -> set[Path]:
    return {library for binary in binaries for library in _libraries(_listing(binary, env))}


def linked_by(flags: Sequence[str], compiler: str, frozen: Iterable[Path]) -> Iterator[Path]:
    """The files that each `-l` or library path in `flags` finds, at link time and at load time."""
    text = "\0".join(["", *flags])
    loaded_from = [*_RPATH.findall(text), os.environ.get("LD_LIBRARY_PATH", "")]
    linked_from = [*_LIBRARY_DIR.findall(text), os.environ.get("LIBRARY_PATH", "")]
    names = {path.name for path in frozen}
    for flag in flags:
        if COMPILED.search(flag) and not flag.startswith("-"):
            yield from _first([Path(flag).name], loaded_from)
        if os.path.isabs(flag) and os.path.isfile(flag) and Path(flag).name not in names:
            yield Path(flag)
        if not flag.startswith("-l") or _RUNTIME.match(f"lib{flag[2:]}."):
            continue
        forms = [f"lib{flag[2:]}{suffix}" for suffix in (".so", ".dylib", ".a")]
        forms = [flag[3:]] if flag.startswith("-l:") else forms
        yield from _first([form for form in forms if COMPILED.search(form)], loaded_from)
        if names.isdisjoint(forms):
            asking = (compiler_command(compiler), f"-print-file-name={forms[0]}")
            yield from _first(forms, [*linked_from, os.path.dirname(tool_output(*asking))])


def _first(names: Sequence[str], search_paths: Iterable[str]) -> list[Path]:
    folders = filter(os.path.isabs, os.pathsep.join(search_paths).split(os.pathsep))
    candidates = (Path(os.path.normpath(folder), name) for folder in folders for name in names)
    return list(filter(os.path.isfile, candidates))[:1]


def _listing(binary: Path, env: Mapping[str, str]) -> str:
    try:
        environment = os.environ | resolved(env)
        done = subprocess.run([*_LISTER, binary], env=environment, capture_output=True)
    except FileNotFoundError:
        return ""
    return os.fsdecode(done.stdout)


def _libraries(listing: str) -> set[Path]:
    paths = (Path(os.path.normpath(path)) for path in _FOUND.findall(listing))
    return {path for path in paths if path.is_file() and not _RUNTIME.match(path.name)}
