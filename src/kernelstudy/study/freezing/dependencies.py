"""Find what one variant depends on: files to copy, files only to hash, and installed packages.

A *walk* follows the variant's imports and includes, and collects the files that it meets (walk.py).
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

from kernelstudy.base.credentials import resolved
from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Variant
from kernelstudy.study.file_trees import Disk, open_revision
from kernelstudy.study.freezing import shared_libraries
from kernelstudy.study.freezing.import_trace import Attempt, Trace, traced
from kernelstudy.study.freezing.named_files import named_files
from kernelstudy.study.freezing.walk import Walk
from kernelstudy.study.package_lookup import Locator
from kernelstudy.study.parsing.entry_points import entry_files, entry_modules, revision_anchor
from kernelstudy.variants.kinds.command import installed_program
from kernelstudy.variants.kinds.solution_file import read_solution
from kernelstudy.variants.toolchains.cxx import COMPILED

_MAX_TRACES = 4
_PATH_FLAG = re.compile(
    r"(-I|-L|-isystem|-iquote|-idirafter|-include|--include-directory=|--include-path=|(?!-))(.+)"
)
_CODE = re.compile(r"\.(py|so[.\d]*|dylib|c|cc|cpp|h|hpp|cu|cuh|ptx|cubin|metal)$")
_TOOLCHAIN = ("/usr/", "/opt/", "/Library/", "/Applications/")
_CHECK_OUT = (
    "Check that revision out with `git worktree add`, build or install it there, and name that "
    "copy in place of `rev`: by its path, or with `interpreter` or `env`."
)


@dataclass(frozen=True)
class Dependencies:
    walk: Walk
    flags: list[tuple[str, Path | None]]  # (prefix, the user's path), or (flag, None)
    in_place: set[Path]  # files and folders that are hashed, but not copied into the run
    named: set[Path]  # data files named by the variant's strings; a run shows no name or hash


def dependencies_of(
    variant: Variant, study_file: Path, locator: Locator, timeout_s: float, lenient: bool = False
) -> Dependencies:
    """Find the variant's dependencies.

    With `lenient`, a file with a syntax error is accepted here, and fails later in its build.
    """
    folder, tree = study_file.parent, Disk()
    if variant.commit:
        first = "" if variant.command else next(iter(variant.source.values()))
        tree = open_revision(revision_anchor(first, study_file, locator), variant.commit)
    flags = [_split_flag(flag, folder, tree) for flag in variant.flags]
    named = [path for _, path in flags if path]
    include_dirs = list(filter(tree.is_dir, named))
    files = [*entry_files(variant), *map(Path, (*variant.units, *variant.files))]
    files += filter(tree.is_file, (*named, *_libraries_in(include_dirs, variant.flags)))
    modules = [module for flag, module in pairwise(variant.command) if flag == "-m"]

    def walk_with(trace: Trace) -> Walk:
        walk = Walk(tree, locator, folder, include_dirs, lenient, trace)
        for file in entry_files(variant) if capabilities(variant.kind).packed else ():
            with suppress(InputError):  # its build will report the error
                walk.add_packed(read_solution(file).python_files())
        return walk.run(files, [*entry_modules(variant), *modules])

    walk = walk_with(Trace())
    moves_libraries = any(name.startswith(("LD_", "DYLD_")) for name in variant.env)
    if capabilities(variant.kind).imported and (walk.loads or moves_libraries):
        walk = _traced(variant, walk, walk_with, timeout_s)
    outside = named_files({*walk.strings, *_strings_given(variant)})
    code = {file for file in outside if _CODE.search(file.name)}
    found = Dependencies(walk, flags, _in_place(variant, walk, code), outside - code)
    if variant.commit and (problem := next(_beyond_revision(variant, found, tree), None)):
        raise InputError(
            f"{study_file}: variant '{variant.name}' has `rev: {variant.rev}`, but {problem}. "
            + _CHECK_OUT
        )
    return found


def _traced(
    variant: Variant, walk: Walk, walk_with: Callable[[Trace], Walk], timeout_s: float
) -> Walk:
    """Import the variant to see what it loads, and walk its sources again with that knowledge.

    An import may fail for lack of a package that only the next walk finds. So importing and walking
    alternate, up to 4 times.
    """
    entries, earlier = [*map(str, entry_files(variant)), *entry_modules(variant)], None
    for _ in range(_MAX_TRACES):
        known = {name: g.package.parent for name, g in walk.packages.items() if g.package}
        sources = (path for group in walk.groups for path in group.files if path.suffix == ".py")
        texts = {path: walk.read(path) for path in sources if walk.tree.holds(path)}
        attempt = Attempt(entries, walk.beside, known, texts)
        if attempt == earlier or (walk.trace.complete and not texts):
            break
        earlier, walk = attempt, walk_with(traced(attempt, walk.locator.interpreter, timeout_s))
    return walk


def _libraries_in(folders: Sequence[Path], flags: Sequence[str]) -> list[Path]:
    names = [f"lib{flag[2:]}" for flag in flags if flag.startswith("-l")]
    return [
        f / f"{name}{end}" for f in folders for name in names for end in (".a", ".so", ".dylib")
    ]


def _split_flag(flag: str, folder: Path, tree: Disk) -> tuple[str, Path | None]:
    """Split a flag into its prefix and the user's path that it names. Else return (flag, None)."""
    match = _PATH_FLAG.fullmatch(flag)
    if match:
        path = Path(os.path.abspath(folder / match[2]))
        own = tree.holds(path) or not match[2].startswith(_TOOLCHAIN)
        if own and (tree.is_file(path) or tree.is_dir(path)):
            return match[1], path
    return flag, None


def _strings_given(variant: Variant) -> Iterator[str]:
    """The strings that the study gives the variant, which may be paths: `params: {t: /d/t.npy}`."""
    values = (*variant.params.values(), *chain(*variant.sweep.values()))
    yield from (*map(str, values), *resolved(variant.env).values())
    yield from (word for word in variant.command[1:] if word not in variant.files)
    yield from (word.partition("=")[2].strip('"') for word in (*variant.command, *variant.flags))


def _in_place(variant: Variant, walk: Walk, code: set[Path]) -> set[Path]:
    packages = {place for places in walk.hashed.values() for place in places}
    if not capabilities(variant.kind).imported:  # a program ignores copied packages, so hash them
        packages |= {group.package for group in walk.groups if group.package}
    files = {
        *code,
        *walk.loaded_by_path(),
        *shared_libraries.linked_by(variant.flags, variant.compiler, walk.own.files),
    }
    held = (file for place in (*packages, *files) for file in Disk().files_under(place))
    binaries = [*(file for file in held if COMPILED.search(file.name)), *_programs(variant)]
    libraries = shared_libraries.behind(binaries, variant.env) | shared_libraries.behind_frozen(
        walk, variant.env
    )
    outside = {path for path in libraries if not any(map(path.is_relative_to, packages))}
    return packages | files | outside


def _programs(variant: Variant) -> list[Path]:
    with suppress(MissingError):  # the machine that times it reports a missing program
        if variant.command and (program := installed_program(variant)):
            return [program]
    return []


def _beyond_revision(variant: Variant, found: Dependencies, tree: Disk) -> Iterator[str]:
    """Each reason why the variant would use the working tree, and not its revision."""
    for name, reason in found.walk.unreachable.items():
        yield f"it imports {name} from that repository, and {reason}"
    if not capabilities(variant.kind).imported:
        for name, group in found.walk.packages.items():
            if group.package and tree.holds(group.package):
                yield f"its program would import {name} as it is installed, not from that revision"
    for path in sorted({*found.in_place, *_programs(variant)}):
        if tree.holds(path) and not (tree.is_file(path) and tree.read(path) == Disk().read(path)):
            yield f"it loads {path} from the working tree"
    for flag, named in found.flags:
        match = _PATH_FLAG.fullmatch(flag)
        if not named and match and os.path.isabs(match[2]) and tree.holds(Path(match[2])):
            yield f"its flags name {match[2]}, which is not in that revision"
    if not any(tree.holds(path) for group in found.walk.groups for path in group.files):
        yield "nothing that it runs comes from that repository"
