"""Follow Python code's imports out of its own folder, and decide how the run names each.

An ordinary distribution is named by its version. Any other package is frozen whole, unless it is
compiled or very large: then it stays where it is, and is hashed.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.study.closure import Closure
from kernelstudy.study.locating import (
    COMPILED,
    Found,
    Locator,
    has_code,
    in_folders,
    in_revision,
    is_built_from,
)
from kernelstudy.study.tracing import Attempt, Trace, traced
from kernelstudy.study.trees import Disk, Revision
from kernelstudy.variants.versions import is_known_library

_MAX_FILES, _MAX_BYTES = 5000, 64 << 20  # of a package that is frozen from the disk
_MAX_PARSED = 500  # Python files of a hashed package; a larger one's imports are not followed
_MAX_TRACES = 5
_LEVELS_UP = 3  # that a path from __file__ is taken to climb


@dataclass(frozen=True)
class Package:
    place: Path
    closure: Closure


@dataclass
class Imports:
    distributions: set[str] = field(default_factory=set)
    frozen: dict[str, Package] = field(default_factory=dict)
    hashed: dict[str, list[Path]] = field(default_factory=dict)
    off_path: set[str] = field(default_factory=set)  # names that the interpreter alone would miss
    files: set[Path] = field(default_factory=set)  # loaded by their paths, and hashed too
    unreachable: dict[str, str] = field(default_factory=dict)  # why a revision cannot give each


@dataclass(frozen=True)
class Code:
    """Python code whose imports are to be followed."""

    closure: Closure
    locator: Locator
    folder: Path  # the study's
    files: Sequence[Path] = ()  # its entry points
    modules: Sequence[str] = ()


def read_imports(code: Code) -> Imports:
    """As far as the code's text tells."""
    return _Search(code, Trace()).run()


def trace_imports(code: Code, timeout_s: float, always: bool = False) -> Imports:
    """Code that changes sys.path, or loads by other means than `import`, is imported to see."""
    trace, attempt = Trace(), None
    for _ in range(_MAX_TRACES):
        search = _Search(code, trace)
        imports = search.run()
        earlier, attempt = attempt, search.attempt()
        settled = attempt == earlier or (trace.complete and not attempt.texts)
        if settled or not (always or any(closure.loaders for closure in search.closures)):
            break
        trace = traced(attempt, code.locator.interpreter, timeout_s)
    return imports


@dataclass
class _Search:
    code: Code
    trace: Trace
    imports: Imports = field(default_factory=Imports)
    _required: set[str] = field(default_factory=set)

    @property
    def tree(self) -> Disk:
        return self.code.closure.tree

    @property
    def closures(self) -> list[Closure]:
        return [self.code.closure, *(package.closure for package in self.imports.frozen.values())]

    def run(self) -> Imports:
        self._freeze_loaded_neighbours()
        seen = {"kernelstudy"}  # whose own code is part of every run's name
        while names := self._wanted() - seen:
            seen |= names
            for name, found in self.code.locator.locate(names).items():
                self._follow(name, found)
        self.imports.files = set(self._loaded_by_path())
        return self.imports

    def attempt(self) -> Attempt:
        sources = {path: data for c in self.closures for path, data in c.files.items()}
        return Attempt(
            entries=[*map(str, self.code.files), *self.code.modules],
            beside=dict(self.code.closure.beside),
            known={name: package.place.parent for name, package in self.imports.frozen.items()},
            texts={
                p: data for p, data in sources.items() if p.suffix == ".py" and self.tree.holds(p)
            },
        )

    def _wanted(self) -> set[str]:
        own = self.code.closure
        direct = (own.imported | self.trace.modules.keys()) - own.beside.keys()
        further = (package.closure.imported for package in self.imports.frozen.values())
        return direct.union(self._entry_packages(), self._required, *further)

    def _entry_packages(self) -> set[str]:
        return {module.partition(".")[0] for module in self.code.modules} - sys.stdlib_module_names

    def _follow(self, name: str, found: Found) -> None:
        if elsewhere := self._off_path(name, found):
            found = Found(elsewhere)
            self.imports.off_path.add(name)
        if place := self._from_revision(name, found):
            self._freeze(name, place, self.tree)
            return
        places = [place for place in map(Path, found.places) if has_code(place, Disk())]
        if found.installed:
            self.imports.distributions.update(found.distributions)
        if not is_known_library(name):
            self._required.update(found.requires)
        alone = len(places) == 1 and not found.installed and not self.tree.holds(places[0])
        if alone and _can_freeze(places[0]):
            self._freeze(name, places[0], Disk())
        elif places:
            self.imports.hashed[name] = places
            self._follow_further(places)

    def _off_path(self, name: str, found: Found) -> tuple[str, ...]:
        """Where the code's own changes to sys.path, or the study's folder, give it."""
        usual = (*found.places, *found.installed)
        if loaded := self.trace.modules.get(name):
            return () if set(loaded) <= set(usual) else loaded
        folders = [self.code.folder / folder for folder in self.trace.before]
        if not usual:
            folders += [*self.code.locator.path, *self._likely_folders(name)]
        added = (self.code.folder / folder for folder in (*self.trace.before, *self.trace.after))
        place = in_folders(name, folders, self.tree)
        if not (place or usual):  # what a revision lacks, the working tree would give it
            place = in_folders(name, added, Disk())
        return (os.path.abspath(place),) if place and os.path.realpath(place) not in usual else ()

    def _likely_folders(self, name: str) -> Iterator[Path]:
        """A function may change sys.path only once it is called, so its strings are tried too."""
        yield from (self.code.folder / folder for folder in self.trace.after)
        if name in self._entry_packages():
            yield self.code.folder
        if name in self.code.closure.imported:  # a compiled module beside it
            yield from (file.parent for file in self.code.files)
        for closure in (closure for closure in self.closures if name in closure.imported):
            for file, strings in closure.loaders.items():
                for base in file.parents[:_LEVELS_UP]:
                    yield from filter(self.tree.is_dir, (base / text for text in strings))

    def _from_revision(self, name: str, found: Found) -> Path | None:
        """None also where it is the repository's, but the revision cannot give it."""
        tree, places = self.tree, [Path(p) for p in (*found.places, *found.installed)]
        if not isinstance(tree, Revision):
            return None
        same = next(
            (place for place in places if tree.holds(place) and tree.files_under(place)), None
        )
        place = same or in_revision(name, tree)
        ours = (
            same
            or any(tree.holds(Path(p)) for p in (*found.places, found.project) if p)
            or (place and is_built_from(found, place, tree))
            or (not places and name in self._entry_packages())
        )
        if not ours:
            return None
        built = (f for p in places for f in Disk().files_under(p) if COMPILED.search(f.name))
        if unbuilt := next((f for f in built if not (tree.holds(f) and tree.is_file(f))), None):
            self.imports.unreachable[name] = f"its compiled {unbuilt.name} is not in that revision"
        elif not place and places and any(has_code(p, Disk()) for p in places):
            self.imports.unreachable[name] = "that revision does not have it"
        return None if name in self.imports.unreachable else place

    def _freeze(self, name: str, place: Path, tree: Disk) -> None:
        closure = Closure(tree=tree, package=True)
        for file in tree.files_under(place):
            closure.add(file)
        self.imports.frozen[name] = Package(place, closure)

    def _follow_further(self, places: list[Path]) -> None:
        """What a package imports counts, though the package itself stays where it is."""
        sources = [f for place in places for f in Disk().files_under(place) if f.suffix == ".py"]
        if len(sources) <= _MAX_PARSED:
            closure = Closure(package=True)
            for file in sources:
                closure.add(file)
            self._required |= closure.imported

    def _freeze_loaded_neighbours(self) -> None:
        own = self.code.closure
        for home in {file.parent for file in self.code.files}:
            for name in (name for name, folder in own.beside.copy().items() if folder == home):
                for file in map(Path, self.trace.files):
                    if file.is_relative_to(home.resolve() / name) and self.tree.is_file(file):
                        own.add(home / file.relative_to(home.resolve()), home)

    def _loaded_by_path(self) -> Iterator[Path]:
        frozen = {path.resolve() for closure in self.closures for path in closure.files}
        whole = [place for places in self.imports.hashed.values() for place in places]
        whole += [package.place for package in self.imports.frozen.values()]
        whole += map(Path, (*self.trace.modules.get("kernelstudy", ()), *self._installed()))
        for file in map(Path, self.trace.files):
            if file not in frozen and not any(map(file.is_relative_to, whole)):
                yield file
        for closure in self.closures:
            yield from closure.absolute

    def _installed(self) -> Iterator[str]:
        for found in self.code.locator.locate(self.trace.modules).values():
            yield from found.installed


def _can_freeze(place: Path) -> bool:
    files = Disk().files_under(place)
    return (
        (place.is_dir() or place.suffix == ".py")
        and not any(COMPILED.search(file.name) for file in files)
        and len(files) <= _MAX_FILES
        and sum(file.stat().st_size for file in files) <= _MAX_BYTES
    )
