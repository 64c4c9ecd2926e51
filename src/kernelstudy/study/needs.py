"""All that one variant is made from: what is frozen, what stays in place, and what is installed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Variant
from kernelstudy.study import linking
from kernelstudy.study.closure import Closure
from kernelstudy.study.entry_points import entry_files, entry_modules, revision_anchor
from kernelstudy.study.imports import Code, Imports, read_imports, trace_imports
from kernelstudy.study.locating import COMPILED, Locator
from kernelstudy.study.trees import Disk, open_revision
from kernelstudy.variants.command import installed_program
from kernelstudy.variants.solution_file import read_solution

_PATH_FLAG = re.compile(r"(-I|-L|-isystem|-iquote|-include|(?!-))(.+)")
_TOOLCHAIN = ("/usr/", "/opt/", "/Library/", "/Applications/")
_CHECK_OUT = (
    "Check that revision out with `git worktree add`, build or install it there, and name that "
    "copy in place of `rev`: by its path, or with `interpreter` or `env`."
)


@dataclass(frozen=True)
class Needs:
    closure: Closure
    flags: list[tuple[str, Path | None]]  # each as its prefix, and the user's path that it names
    imports: Imports
    in_place: set[Path]  # files and folders that are hashed, and not frozen


def needs_of(
    variant: Variant, study_file: Path, locator: Locator, timeout_s: float, lenient: bool = False
) -> Needs:
    """If `lenient`, a file that does not compile is frozen as it is, and its build says so."""
    folder, tree = study_file.parent, Disk()
    if variant.commit:
        first = "" if variant.command else next(iter(variant.source.values()))
        tree = open_revision(revision_anchor(first, study_file, locator), variant.commit)
    flags = [_split_flag(flag, folder, tree) for flag in variant.flags]
    closure = _closure(variant, [path for _, path in flags if path], tree, lenient)
    if capabilities(variant.kind).imported:
        code = Code(closure, locator, folder, entry_files(variant), entry_modules(variant))
        moves_libraries = any(name.startswith(("LD_", "DYLD_")) for name in variant.env)
        imports = trace_imports(code, timeout_s, always=moves_libraries)
    else:
        modules = [module for flag, module in pairwise(variant.command) if flag == "-m"]
        imports = read_imports(Code(closure, locator, folder, modules=modules))
    needs = Needs(closure, flags, imports, _in_place(variant, closure, imports))
    if variant.commit and (problem := next(_beyond_revision(variant, needs, tree), None)):
        raise InputError(
            f"{study_file}: variant '{variant.name}' has `rev: {variant.rev}`, but {problem}. "
            + _CHECK_OUT
        )
    return needs


def _closure(variant: Variant, named: list[Path], tree: Disk, lenient: bool) -> Closure:
    closure = Closure([path for path in named if tree.is_dir(path)], tree, lenient=lenient)
    libraries = (
        folder / f"lib{flag[2:]}{suffix}"
        for folder in closure.include_dirs
        for flag in variant.flags
        if flag.startswith("-l")
        for suffix in (".a", ".so", ".dylib")
    )
    listed = map(Path, (*variant.units, *variant.files))
    for file in (*entry_files(variant), *listed, *filter(tree.is_file, (*named, *libraries))):
        closure.add(file)
    for file in entry_files(variant) if capabilities(variant.kind).packed else ():
        with suppress(InputError):  # which its build reports
            closure.name_imports(read_solution(file).python_files())
    return closure


def _split_flag(flag: str, folder: Path, tree: Disk) -> tuple[str, Path | None]:
    """A flag that names one of the user's files or folders, as its prefix and that path."""
    match = _PATH_FLAG.fullmatch(flag)
    if match:
        path = Path(os.path.abspath(folder / match[2]))
        own = tree.holds(path) or not match[2].startswith(_TOOLCHAIN)
        if own and (tree.is_file(path) or tree.is_dir(path)):
            return match[1], path
    return flag, None


def _in_place(variant: Variant, closure: Closure, imports: Imports) -> set[Path]:
    packages = {place for places in imports.hashed.values() for place in places}
    if not capabilities(variant.kind).imported:  # nothing can make it import a frozen copy
        packages |= {package.place for package in imports.frozen.values()}
    scripts = (Path(w) for w in variant.command[1:] if os.path.isabs(w) and w not in variant.files)
    files = {
        *imports.files,
        *(script for script in scripts if script.suffix == ".py" and script.is_file()),
        *linking.linked_by(variant.flags, variant.compiler, closure.files),
    }
    held = (file for place in (*packages, *files) for file in Disk().files_under(place))
    binaries = [*(file for file in held if COMPILED.search(file.name)), *_programs(variant)]
    libraries = linking.behind(binaries, variant.env) | linking.behind_frozen(closure, variant.env)
    outside = {path for path in libraries if not any(map(path.is_relative_to, packages))}
    return packages | files | outside


def _programs(variant: Variant) -> list[Path]:
    with suppress(MissingError):  # which is for the machine that times it to say
        if variant.command and (program := installed_program(variant)):
            return [program]
    return []


def _beyond_revision(variant: Variant, needs: Needs, tree: Disk) -> Iterator[str]:
    """Each way in which the working tree would stand in for the revision."""
    for name, reason in needs.imports.unreachable.items():
        yield f"it imports {name} from that repository, and {reason}"
    if not capabilities(variant.kind).imported:
        for name, package in needs.imports.frozen.items():
            if tree.holds(package.place):
                yield f"its program would import {name} as it is installed, not from that revision"
    for path in sorted({*needs.in_place, *_programs(variant)}):
        if tree.holds(path) and not (tree.is_file(path) and tree.read(path) == Disk().read(path)):
            yield f"it loads {path} from the working tree"
    for flag, named in needs.flags:
        match = _PATH_FLAG.fullmatch(flag)
        if not named and match and os.path.isabs(match[2]) and tree.holds(Path(match[2])):
            yield f"its flags name {match[2]}, which is not in that revision"
    closures = [needs.closure, *(package.closure for package in needs.imports.frozen.values())]
    if not any(tree.holds(path) for closure in closures for path in closure.files):
        yield "nothing that it runs comes from that repository"
