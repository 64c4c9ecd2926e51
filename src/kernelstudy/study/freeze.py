"""Take a snapshot of a study and its sources. Everything is built from the snapshot."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import bytes_hash, file_hash
from kernelstudy.base.scrub import scrub, scrub_param, scrub_params
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Case, Protocol, Study, Variant
from kernelstudy.store.folder import STUDY_FILE
from kernelstudy.study.closure import Closure
from kernelstudy.study.entry_points import entry_files
from kernelstudy.study.imports import Code, Package, read_imports
from kernelstudy.study.locating import COMPILED, Locator
from kernelstudy.study.needs import Needs, needs_of
from kernelstudy.study.nodes import read_text
from kernelstudy.study.parse import read_study
from kernelstudy.variants.interpreters import Interpreter, interpreter_of
from kernelstudy.variants.versions import version_key

_PACKAGES = "site-packages"  # which no import can name
_IMPORT_FACTOR = 20  # of `timeout_s`, as for any step that may compile


@dataclass(frozen=True)
class Snapshot:
    study: Study  # with sources relative to `files`
    files: dict[str, bytes]
    imported: frozenset[str]  # the libraries whose versions name the run, by their keys there
    origin: Path  # the study file
    paths: frozenset[Path] = frozenset()  # of all that was read from the disk


def take_snapshot(file: Path, text: str | None = None) -> Snapshot:
    """With `text`, the file need not exist, and only says where relative paths start."""
    text = read_text(file) if text is None else text
    study, folder = read_study(file, text), Path(os.path.abspath(file.parent))
    files = {STUDY_FILE: scrub(text, [folder]).encode()}
    freezer = _Freezer(folder / file.name, study.protocol, files, {folder / file.name})
    study = replace(
        study,
        variants=tuple(map(freezer.variant, study.variants)),
        cases=tuple(map(freezer.case, study.cases)),
    )
    _require_distinct_libraries(study, files, file)
    return Snapshot(study, files, frozenset(freezer.imported), file, frozenset(freezer.paths))


def public_plan(study: Study) -> Study:
    """The study as a run shows it: a compiler's place, and the like, is this machine's business."""
    variants = (
        replace(
            variant,
            compiler=Path(variant.compiler).name,
            interpreter=Path(variant.interpreter).name,
            files=tuple(file for file in variant.files if not os.path.isabs(file)),
            packages={name: at for name, at in variant.packages.items() if not os.path.isabs(at)},
            flags=tuple(map(scrub, variant.flags)),
            command=tuple(map(scrub, variant.command)),
            env={name: scrub(value) for name, value in variant.env.items()},
            params=scrub_params(variant.params),
            sweep={name: tuple(map(scrub_param, values)) for name, values in variant.sweep.items()},
            waive={name: scrub(reason) for name, reason in variant.waive.items()},
        )
        for variant in study.variants
    )
    return replace(study, question=scrub(study.question), variants=tuple(variants))


def _require_distinct_libraries(study: Study, frozen: dict[str, bytes], file: Path) -> None:
    """Compiled variants share a process, whose loader keeps one library of each name."""
    first: dict[str, tuple[str, str]] = {}
    for variant in (v for v in study.variants if capabilities(v.kind).compiled):
        entries = {source.rpartition(":")[0] for source in variant.source.values()}
        own = [name for name in frozen if name.startswith(f"variants/{variant.name}/")]
        needed = [*filter(os.path.isabs, variant.files), *(n for n in own if n not in entries)]
        for library in filter(COMPILED.search, needed):
            digest = bytes_hash(frozen[library]) if library in frozen else file_hash(Path(library))
            other, loaded = first.setdefault(name := Path(library).name, (variant.name, digest))
            if other != variant.name and loaded != digest:
                raise InputError(
                    f"{file}: '{other}' and '{variant.name}' each load another {name}, but both "
                    "would get the same one. Give them different names, or link statically."
                )


@dataclass
class _Freezer:
    study_file: Path
    protocol: Protocol
    files: dict[str, bytes]
    paths: set[Path]
    imported: set[str] = field(default_factory=set)
    _places: dict[str, str] = field(default_factory=dict)
    _locators: dict[Interpreter, Locator] = field(default_factory=dict)

    def variant(self, variant: Variant) -> Variant:
        """What stays in place, and is only hashed, keeps its absolute path in `files`."""
        if capabilities(variant.kind).peer:
            return variant
        locator, under = self._locator(interpreter_of(variant)), Path("variants", variant.name)
        timeout_s = _IMPORT_FACTOR * self.protocol.timeout_s
        needs = needs_of(variant, self.study_file, locator, timeout_s, self.protocol.keep_going)
        self.imported |= {version_key(name, variant) for name in needs.imports.distributions}
        frozen = self._keep(needs.closure, under)
        places = {str(file): frozen(file) for file in entry_files(variant)}
        entries = {op: source.rpartition(":") for op, source in variant.source.items()}
        return replace(
            variant,
            source={op: places.get(at, at) + "".join(rest) for op, (at, *rest) in entries.items()},
            units=tuple(map(frozen, variant.units)),
            files=(*map(frozen, variant.files), *sorted(map(str, needs.in_place))),
            packages=self._packages(variant, needs, under / _PACKAGES),
            flags=tuple(flag + frozen(path) if path else flag for flag, path in needs.flags),
            command=tuple(frozen(w) if w in variant.files else w for w in variant.command),
        )

    def _packages(self, variant: Variant, needs: Needs, under: Path) -> dict[str, str]:
        if not capabilities(variant.kind).imported:
            return {}
        imports, packages = needs.imports, {}
        for name, package in imports.frozen.items():
            packages[name] = self._package(name, package, variant.files, under / name)
        for name in imports.off_path & imports.hashed.keys():
            packages[name] = str(imports.hashed[name][0])
        return dict(sorted(packages.items()))

    def _package(self, name: str, package: Package, files: Iterable[str], under: Path) -> str:
        """Those of `files` that its code may reach from __file__ keep their places around it."""
        for file in map(Path, files):
            if file.is_relative_to(package.place.parent.parent):
                package.closure.add(file)
        place = package.place
        self.paths |= package.closure.files.keys()
        # A project may install its folder under another name, by which it must be found.
        named = place if place in package.closure.files else place.with_name(name)
        renamed = {
            named / path.relative_to(place) if path.is_relative_to(place) else path: data
            for path, data in package.closure.files.items()
        }
        return self._keep(Closure(files=renamed), under, place.parent)(named)

    def _locator(self, interpreter: Interpreter) -> Locator:
        return self._locators.setdefault(interpreter, Locator(interpreter))

    def case(self, case: Case) -> Case:
        problem = case.problem
        sources = {
            x.name: replace(x.source, file=self._once(x.source.file, Path("inputs", x.name)))
            for x in problem.inputs
            if x.source.file
        }
        file = problem.file and self._once(problem.file, Path("operators", case.op))
        return replace(case, problem=replace(problem.with_sources(sources), file=file))

    def _once(self, file: str, under: Path) -> str:
        if file not in self._places:
            closure = Closure()
            closure.add(Path(file))
            locator = self._locator(Interpreter())
            imports = read_imports(Code(closure, locator, self.study_file.parent))
            self.imported.update(imports.distributions, imports.frozen, imports.hashed)
            if (under / Path(file).name).as_posix() in self.files:
                under /= str(len(self._places))  # as two workloads' files may have one name
            self._places[file] = self._keep(closure, under)(file)
        return self._places[file]

    def _keep(self, closure: Closure, under: Path, *around: Path) -> Callable[[Path | str], str]:
        """Freeze a tree in which files keep their relative places. Returns where each went."""
        folders = [*(path.parent for path in closure.files), *closure.include_dirs, *around]
        root, home = Path(os.path.commonpath(folders or [self.study_file.parent])), Path.home()

        def frozen(path: Path | str) -> str:
            if root in home.parents and Path(path).is_relative_to(home):
                path = home.with_name("~user") / Path(path).relative_to(home)  # it would name them
            return (under / os.path.relpath(path, root)).as_posix()

        self.files |= {frozen(path): data for path, data in closure.files.items()}
        self.paths |= closure.files.keys()
        return frozen
