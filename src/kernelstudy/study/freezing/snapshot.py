"""Take a snapshot of a study and its sources. Everything is built from the snapshot.

To *freeze* a file is to copy it into the run. A *spare* file is one that a variant might open, and
the run keeps it only if that happens: see working_copy.py.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelstudy.base.credentials import HOW_TO_PASS, credential_line
from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import bytes_hash, file_hash
from kernelstudy.base.modules import paths_beside
from kernelstudy.base.scrub import USER, user_names, without_paths
from kernelstudy.engine.trial import SLOW_STEP_FACTOR
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.problem import Source
from kernelstudy.model.study import Case, Protocol, Study, Variant
from kernelstudy.oracle.input_files import with_one_tensor
from kernelstudy.store.folder import MAX_FILE_BYTES, STUDY_FILE
from kernelstudy.study.file_trees import Disk
from kernelstudy.study.freezing.dependencies import dependencies_of
from kernelstudy.study.freezing.home_paths import marked
from kernelstudy.study.freezing.named_files import named_files
from kernelstudy.study.freezing.public_plan import public_text, set_apart
from kernelstudy.study.freezing.walk import Group, Walk
from kernelstudy.study.freezing.working_copy import Spare, spare_of, staying_in_place
from kernelstudy.study.package_lookup import Locator
from kernelstudy.study.parsing.entry_points import entry_files
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.study.parsing.yaml_nodes import compose, read_text
from kernelstudy.variants.interpreters import Interpreter, interpreter_of
from kernelstudy.variants.toolchains.cxx import COMPILED
from kernelstudy.variants.versions import version_key

# The run's folder for a variant's frozen packages. With its hyphen, no `import` can name it.
_PACKAGES = "site-packages"


@dataclass(frozen=True)
class Snapshot:
    study: Study  # its paths are keys of `files`
    files: dict[str, bytes]
    imported: frozenset[str]  # the imported libraries, each named as `version_key` names it
    origin: Path  # the study file
    paths: frozenset[Path] = frozenset()  # the paths on the disk that `files` were copied from
    spares: Mapping[str, Spare] = field(default_factory=dict)  # by path in the run
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # values for `env`
    # Hashes of what the run does not store: each data file, by its path, and the study's text as it
    # was before its absolute paths were removed.
    outside: Mapping[str, str] = field(default_factory=dict)
    is_planned: bool = False  # `params: auto` is resolved already, as in a run that is reproduced


def take_snapshot(file: Path, text: str | None = None) -> Snapshot:
    """Read a study and freeze its sources.

    If `text` is given, it is the study, and `file` only says where relative paths start.
    """
    text = read_text(file) if text is None else text
    study, folder = read_study(file, text), Path(os.path.abspath(file.parent))
    with_paths = public_text(text, compose(file, text))
    files = {STUDY_FILE: without_paths(with_paths, (folder,)).encode()}
    freezer = _Freezer(folder / file.name, study.protocol, files, {folder / file.name})
    study = replace(
        study,
        variants=tuple(map(freezer.variant, study.variants)),
        cases=tuple(map(freezer.case, study.cases)),
    )
    study, secrets = set_apart(study)
    imported, paths = frozenset(freezer.imported), frozenset(freezer.paths)
    outside = {str(path): file_hash(path) for path in freezer.named}
    if files[STUDY_FILE] != with_paths.encode():  # /a/v1/lib and /a/v2/lib are both stored as lib
        outside[STUDY_FILE] = bytes_hash(with_paths.encode())
    snapshot = Snapshot(study, files, imported, file, paths, freezer.spares, secrets, outside)
    _require_distinct_libraries(snapshot)
    return snapshot


def frozen_variant(
    variant: Variant, study_file: Path, protocol: Protocol, locator: Locator
) -> tuple[Variant, dict[str, bytes], dict[str, Spare]]:
    """Freeze one more variant. Return it, its needed files, and its spare files."""
    freezer = _Freezer(study_file, protocol, {}, set(), _locators={locator.interpreter: locator})
    return freezer.variant(variant), freezer.files, freezer.spares


def _require_distinct_libraries(snapshot: Snapshot) -> None:
    """Refuse two different shared libraries of one name, since a process would load only one."""
    frozen = {n: bytes_hash(data) for n, data in snapshot.files.items() if COMPILED.search(n)}
    frozen |= {name: spare.sha256 for name, spare in snapshot.spares.items()}
    first: dict[str, tuple[str, str]] = {}
    for variant in (v for v in snapshot.study.variants if capabilities(v.kind).compiled):
        entries = {source.rpartition(":")[0] for source in variant.source.values()}
        own = [name for name in frozen if name.startswith(f"variants/{variant.name}/")]
        needed = [*filter(os.path.isabs, variant.files), *(n for n in own if n not in entries)]
        for library in filter(COMPILED.search, needed):
            digest = frozen.get(library) or file_hash(Path(library))
            other, loaded = first.setdefault(name := Path(library).name, (variant.name, digest))
            if other != variant.name and loaded != digest:
                raise InputError(
                    f"{snapshot.origin}: '{other}' and '{variant.name}' each load another {name}, "
                    "but both would get the same one. Give them different names, or link "
                    "statically."
                )


@dataclass
class _Freezer:
    study_file: Path
    protocol: Protocol
    files: dict[str, bytes]
    paths: set[Path]
    spares: dict[str, Spare] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)
    named: set[Path] = field(default_factory=set)
    # The path in the run of each operator's file and input file that is frozen so far.
    _places: dict[object, str] = field(default_factory=dict)
    _locators: dict[Interpreter, Locator] = field(default_factory=dict)

    def variant(self, variant: Variant) -> Variant:
        """Freeze a variant. A file that is only hashed keeps its absolute path in `files`."""
        if capabilities(variant.kind).peer or variant.missing:
            return variant
        locator, under = self._locator(interpreter_of(variant)), Path("variants", variant.name)
        timeout_s = SLOW_STEP_FACTOR * self.protocol.timeout_s
        found = dependencies_of(
            variant, self.study_file, locator, timeout_s, self.protocol.keep_going
        )
        self.imported |= {version_key(name, variant) for name in found.walk.distributions}
        self.named |= found.named
        frozen = self._keep(found.walk, found.walk.own, under)
        places = {str(file): frozen(file) for file in entry_files(variant)}
        entries = {op: source.rpartition(":") for op, source in variant.source.items()}
        return replace(
            variant,
            source={op: places.get(at, at) + "".join(rest) for op, (at, *rest) in entries.items()},
            units=tuple(map(frozen, variant.units)),
            files=(*map(frozen, variant.files), *sorted(map(str, found.in_place))),
            packages=self._packages(variant, found.walk, under / _PACKAGES),
            flags=tuple(flag + frozen(path) if path else flag for flag, path in found.flags),
            command=tuple(frozen(w) if w in variant.files else w for w in variant.command),
        )

    def _packages(self, variant: Variant, walk: Walk, under: Path) -> dict[str, str]:
        if not capabilities(variant.kind).imported:
            return {}
        packages = {name: str(walk.hashed[name][0]) for name in walk.off_path & walk.hashed.keys()}
        for name, group in walk.packages.items():
            assert group.package
            # The package's code may open one of the variant's `files` by a path from __file__. So
            # a file under the package's grandparent folder is frozen with the package too.
            for file in map(Path, variant.files):
                if file.is_relative_to(group.package.parent.parent):
                    walk.add(group, file, needed=True)
            packages[name] = self._keep(walk, group, under / name)(group.package)
        return dict(sorted(packages.items()))

    def _locator(self, interpreter: Interpreter) -> Locator:
        return self._locators.setdefault(interpreter, Locator(interpreter))

    def case(self, case: Case) -> Case:
        problem = case.problem
        sources = {x.name: self._input(x.name, x.source) for x in problem.inputs if x.source.file}
        file = problem.file and self._operator(case.op, Path(problem.file), problem.modules)
        return replace(case, problem=replace(problem.with_sources(sources), file=file))

    def _input(self, name: str, source: Source) -> Source:
        file = Path(source.file)
        if source not in self._places:
            place = f"inputs/{name}/{file.name}"
            if place in self.files:  # as two workloads' files may have one name
                place = f"inputs/{name}/{len(self._places)}/{file.name}"
            is_whole = file.suffix == ".npy"
            data = Disk().read(file) if is_whole else with_one_tensor(file, source.tensor)
            if len(data) > MAX_FILE_BYTES:
                raise InputError(
                    f"{file}: is over {MAX_FILE_BYTES >> 20} MiB. Use a smaller input."
                )
            self.files[place], self._places[source] = data, place
            self.paths.add(file)
        return replace(source, file=self._places[source])

    def _operator(self, name: str, file: Path, modules: Mapping[str, str]) -> str:
        if file not in self._places:
            walk = Walk(Disk(), self._locator(Interpreter()), self.study_file.parent)
            walk.run([file, *paths_beside(file, modules).values()])
            self.imported.update(walk.distributions, walk.packages, walk.hashed)
            self.named |= named_files(walk.strings)
            self._places[file] = self._keep(walk, walk.own, Path("operators", name))(file)
        return self._places[file]

    def _keep(self, walk: Walk, group: Group, under: Path) -> Callable[[Path | str], str]:
        """Freeze a group's files, keeping their layout. Return a function from old path to new."""
        around = [group.package.parent] if group.package else walk.include_dirs
        folders = [*(path.parent for path in group.files), *around] or [self.study_file.parent]
        relative = _places_among(folders, self.study_file.parent)

        def frozen(path: Path | str) -> str:
            path, package = Path(path), group.package
            if package and package not in group.files and path.is_relative_to(package):
                # Store a package under its import name, which may differ from its folder's name.
                path = package.with_name(under.name) / path.relative_to(package)
            return (under / relative(path)).as_posix()

        spare = [path for path, needed in group.files.items() if not needed]
        private = staying_in_place([path for path in spare if not walk.tree.holds(path)])
        for path, needed in group.files.items():
            if needed:
                data = _without_credentials(path, walk.read(path))
                self.files[frozen(path)] = stored = marked(data)
                if stored != data:
                    self.spares[frozen(path)] = spare_of(data)
                self.paths.add(path)
            elif path in private:
                self.spares[frozen(path)] = Spare(file_hash(path), path)
            else:
                self.spares[frozen(path)] = spare_of(walk.read(path))
        return frozen


def _places_among(folders: list[Path], study_folder: Path) -> Callable[[Path], Path]:
    """A function that maps a path to its path in the run, relative to `folders`' common parent.

    No result reveals a user's name or a whole absolute path.
    """
    root = Path(os.path.commonpath(folders))
    tops = {"": root}
    if root == root.parent:  # no common folder, as for /home and /data: number each tree
        firsts = enumerate(sorted({folder.parts[:2] for folder in folders}, reverse=True), 1)
        trees = {str(n): [f for f in folders if f.parts[:2] == first] for n, first in firsts}
        tops = {number: Path(os.path.commonpath(tree)) for number, tree in trees.items()}
    users = [Path.home(), *(up for up in study_folder.parents if up.name in user_names())]

    def relative(path: Path) -> Path:
        number = next(number for number, top in tops.items() if path.is_relative_to(top))
        for user in users:
            if path.is_relative_to(user) and tops[number] in user.parents:
                path = user.with_name(USER) / path.relative_to(user)
        return number / path.relative_to(tops[number])

    return relative


def _without_credentials(path: Path, data: bytes) -> bytes:
    if (line := credential_line(data, code=True)) is not None:
        place = f"{path}:{line}" if line else path
        raise InputError(f"{place}: holds what looks like a credential. {HOW_TO_PASS}")
    return data
