"""Walk from some entry points to all that they import, include or may open.

A file is *needed* if imports and includes lead to it. Any other that the walk meets is *spare*: a
run keeps it only if it is opened. The walk does not enter a package installed from an index, since
its version identifies it. A package that is compiled or very large is not copied (*frozen*) either:
it stays in place, and is hashed.

Three things find imports, and each sees what the others cannot. Reading the code finds the imported
names, also inside functions (source_references.py). The variant's interpreter says where a name
leads (package_lookup.py). Importing the variant shows computed names and paths (import_trace.py).
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.study.file_trees import Disk
from kernelstudy.study.freezing.import_trace import Trace
from kernelstudy.study.freezing.source_references import (
    References,
    c_strings,
    includes,
    python_references,
)
from kernelstudy.study.freezing.working_copy import SOURCE_CODE
from kernelstudy.study.package_lookup import (
    Found,
    Locator,
    has_code,
    in_folders,
    in_revision,
)
from kernelstudy.variants.toolchains.cxx import COMPILED
from kernelstudy.variants.versions import is_known_library

_MAX_FILES, _MAX_BYTES = 5000, 64 << 20  # a larger package on the disk is hashed, and not frozen
_MAX_PARSED = 500  # Python files of a hashed package; a larger one's imports are not followed
_LEVELS_UP = 3  # a path built from __file__ is assumed to climb at most 3 folders
_EXTENSION = re.compile(r"\.(cpython-[^.]+|abi3)\.so$")


@dataclass
class Group:
    """Files that are copied into the run together, and keep their paths relative to each other."""

    package: Path | None = None  # None for the group of the entry points
    files: dict[Path, bool] = field(default_factory=dict)  # whether each is needed


@dataclass
class Walk:
    tree: Disk
    locator: Locator
    folder: Path  # the study file's folder
    include_dirs: Sequence[Path] = ()
    lenient: bool = False  # accept a file that does not compile; its build will report it
    trace: Trace = field(default_factory=Trace)

    own: Group = field(default_factory=Group)
    packages: dict[str, Group] = field(default_factory=dict)
    distributions: set[str] = field(default_factory=set)
    hashed: dict[str, list[Path]] = field(default_factory=dict)  # packages that stay in place
    strings: set[str] = field(default_factory=set)  # string literals, which may name files
    beside: dict[str, Path] = field(default_factory=dict)  # import name -> entry point's folder
    off_path: set[str] = field(default_factory=set)  # imports that are not on the default sys.path
    # For a variant with `rev`: each import that its git revision cannot supply, with the reason.
    unreachable: dict[str, str] = field(default_factory=dict)
    loads: bool = False  # some code loads files without `import`: see import_trace.py

    _texts: dict[Path, bytes] = field(default_factory=dict)
    _pending: list[tuple[str, bool]] = field(default_factory=list)  # imports, each with `needed`
    _located: set[str] = field(default_factory=lambda: {"kernelstudy"})  # never followed
    _last_resorts: dict[str, list[Path]] = field(default_factory=dict)  # folders, by import name

    @property
    def groups(self) -> list[Group]:
        return [self.own, *self.packages.values()]

    def read(self, path: Path) -> bytes:
        """Read a file once and cache it, so that an edit during the walk changes nothing."""
        if path not in self._texts:
            self._texts[path] = self.tree.read(path)
        return self._texts[path]

    def run(self, files: Iterable[Path], modules: Sequence[str] = ()) -> "Walk":
        for file in files:
            self.add(self.own, file, needed=True)
        for module in modules:
            self._import(module, True, [self.folder])
        entry_packages = {module.partition(".")[0] for module in modules}
        self._pending += [(name, True) for name in self.trace.modules.keys() - self.beside.keys()]
        while pending := self._pending:
            self._pending = []
            names = {dotted.partition(".")[0] for dotted, _ in pending} - self._located
            self._located |= names
            for name, found in self.locator.locate(names).items():
                self._follow(name, found, name in entry_packages)
            for dotted, needed in pending:
                self._import_from_package(dotted, needed)
        return self

    def add_packed(self, texts: Mapping[str, str]) -> None:
        """Follow the imports of Python files inside a solution's JSON. `texts` is by path."""
        inside = {Path(name).parts[0].removesuffix(".py") for name in texts}
        for dotted in _absolute_imports(text.encode() for text in texts.values()):
            if dotted.partition(".")[0] not in inside:
                self._import(dotted, True)

    def add(self, group: Group, file: Path, needed: bool) -> None:
        home, queue = file.parent, [(file, needed)]
        while queue:
            path, needed = queue.pop()
            path = Path(os.path.abspath(path))
            if group.files.get(path) in (True, needed):
                continue
            group.files[path] = needed
            strict = needed and group is self.own and not self.lenient
            if path.suffix == ".py":
                queue += self._from_python(group, path, home, needed, strict)
            elif needed or SOURCE_CODE.search(path.name):
                self.strings |= c_strings(self.read(path))
                queue += [(header, needed) for header in self._headers(path, strict)]

    def _headers(self, path: Path, strict: bool) -> Iterator[Path]:
        for line, name, quoted in includes(self.read(path)):
            if not os.path.isabs(name):
                folders = [path.parent, *self.include_dirs] if quoted else self.include_dirs
                yield from [f / name for f in folders if self.tree.is_file(f / name)][:1]
            elif strict:
                raise InputError(
                    f"{path}:{line}: #include has an absolute path. Make it relative, with -I."
                )

    def _from_python(
        self, group: Group, path: Path, home: Path, needed: bool, strict: bool
    ) -> Iterator[tuple[Path, bool]]:
        found = self._references(path, strict)
        self.loads |= found.loads
        # A function may change sys.path only when it is called, which importing the file does not
        # show. So in a file that loads code, any string may name a folder to import from.
        guesses = [up / s for up in path.parents[:_LEVELS_UP] for s in found.strings if found.loads]
        folders = [home] if group is self.own else []  # a compiled module may lie in `home`
        folders += sorted(filter(self.tree.is_dir, guesses))
        for level, dotted in found.imports:
            top = dotted.partition(".")[0]
            base = path.parents[min(level, len(path.parents)) - 1] if level else home
            files = self._modules(base, dotted) if level or group is self.own else []
            if files and not level and top not in self.beside:
                others = self.tree.files_under(home / top)
                if any(_EXTENSION.search(file.name) for file in Disk().files_under(home / top)):
                    files = []  # a package with compiled modules works only whole, and in place
                elif top != path.stem:  # in a file triton.py, `import triton` means the library
                    self.beside[top] = home
                    yield from ((file, False) for file in others if file.suffix == ".py")
            yield from ((file, needed) for file in files)
            if not level and not (files and top in self.beside):
                self._import(dotted, needed, folders)
        self.strings.update(found.strings if needed else filter(os.path.isabs, found.strings))
        for text in found.strings:
            if not os.path.isabs(text) and self.tree.is_file(path.parent / text):
                yield path.parent / text, False

    def _references(self, path: Path, strict: bool) -> References:
        try:
            return python_references(self.read(path))
        except (SyntaxError, ValueError) as error:
            if not strict:
                return References()
            line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise InputError(f"{path}:{line}: does not compile: {problem}. Fix it.") from None

    def _modules(self, base: Path, dotted: str) -> list[Path]:
        parts = dotted.split(".")
        stems = (base.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
        files = (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py"))
        return list(filter(self.tree.is_file, files))

    def _import(self, dotted: str, needed: bool, last_resorts: Iterable[Path] = ()) -> None:
        top = dotted.partition(".")[0]
        if top.isidentifier() and top not in sys.stdlib_module_names:
            self._pending.append((dotted, needed))
            self._last_resorts.setdefault(top, []).extend(last_resorts)

    def _import_from_package(self, dotted: str, needed: bool) -> None:
        top, _, inner = dotted.partition(".")
        if needed and (group := self.packages.get(top)) and (place := group.package):
            modules = self._modules(place, inner) if inner else []
            for file in {place, place / "__init__.py", *modules} & group.files.keys():
                self.add(group, file, needed=True)

    def _follow(self, name: str, found: Found, is_entry: bool) -> None:
        if elsewhere := self._off_path(name, found):
            found = Found(elsewhere)
            self.off_path.add(name)
        try:
            place = in_revision(name, found, self.tree, is_entry)
        except LookupError as error:
            place, self.unreachable[name] = None, str(error)
        places = [place for place in map(Path, found.places) if has_code(place, Disk())]
        if not place:
            self.distributions.update(found.distributions if found.installed else ())
            for required in () if is_known_library(name) else found.requires:
                self._import(required, True)
            if len(places) == 1 and not found.installed and self._can_freeze(places[0]):
                place = places[0]
        if place:
            self.packages[name] = Group(place)
            for file in self.tree.files_under(place):
                self.add(self.packages[name], file, needed=False)
        elif places:
            self.hashed[name] = places
            sources = [f for p in places for f in Disk().files_under(p) if f.suffix == ".py"]
            parsed = sources if len(sources) <= _MAX_PARSED else []
            for dotted in _absolute_imports(map(Disk().read, parsed)):
                self._import(dotted, True)

    def _off_path(self, name: str, found: Found) -> tuple[str, ...]:
        """The paths of import `name`, if found by the code's sys.path edits or beside the study.

        Empty if the interpreter's default sys.path leads to the same package.
        """
        usual = (*found.places, *found.installed)
        if loaded := self.trace.modules.get(name):
            return () if set(loaded) <= set(usual) else loaded
        before = [self.folder / folder for folder in self.trace.before]
        after = [self.folder / folder for folder in self.trace.after]
        others = [] if usual else [*self.locator.path, *after, *self._last_resorts.get(name, ())]
        place = in_folders(name, dict.fromkeys([*before, *others]), self.tree)
        if not (place or usual):  # if it is only on the disk, `in_revision` will refuse it
            place = in_folders(name, [*before, *after], Disk())
        return (os.path.abspath(place),) if place and os.path.realpath(place) not in usual else ()

    def _can_freeze(self, place: Path) -> bool:
        files = Disk().files_under(place)
        return (
            (place.is_dir() or place.suffix == ".py")
            and not self.tree.holds(place)
            and not any(COMPILED.search(file.name) for file in files)
            and len(files) <= _MAX_FILES
            and sum(file.stat().st_size for file in files) <= _MAX_BYTES
        )

    def loaded_by_path(self) -> set[Path]:
        """Files that the code loads, and that are neither frozen nor part of a package."""
        frozen = {path.resolve() for group in self.groups for path in group.files}
        whole = [place for places in self.hashed.values() for place in places]
        whole += [group.package for group in self.groups if group.package]
        whole += map(Path, self.trace.modules.get("kernelstudy", ()))
        for found in self.locator.locate(self.trace.modules).values():
            whole += map(Path, found.installed)
        loaded = set(map(Path, self.trace.files)) - frozen
        return {f for f in loaded if not any(map(f.is_relative_to, whole))}


def _absolute_imports(sources: Iterable[bytes]) -> Iterator[str]:
    for source in sources:
        with suppress(SyntaxError, ValueError):
            yield from (dotted for level, dotted in python_references(source).imports if not level)
