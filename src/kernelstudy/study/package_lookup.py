"""Find the files of a top-level import, in an interpreter's environment or in a git revision."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.study.file_trees import Disk, Revision
from kernelstudy.variants import installed_packages
from kernelstudy.variants.interpreters import Interpreter
from kernelstudy.variants.toolchains.cxx import COMPILED

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


@dataclass(frozen=True)
class Found:
    places: tuple[str, ...] = ()  # the package's paths, if no version identifies their contents
    installed: tuple[str, ...] = ()  # the package's paths, if installed from an index like PyPI
    distributions: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()  # the import names of the distributions' dependencies
    project: str = ""  # the folder from which the package was installed


@dataclass(frozen=True)
class _Answer:
    path: list[str]
    found: dict[str, Found]


@dataclass
class Locator:
    """Asks an interpreter where import names lead, and caches the answers."""

    interpreter: Interpreter
    path: list[Path] = field(default_factory=list)  # the interpreter's sys.path
    _found: dict[str, Found] = field(default_factory=dict)

    def locate(self, names: Collection[str]) -> dict[str, Found]:
        if new := sorted(set(names) - self._found.keys()):
            answer = self.interpreter.ask(installed_packages.locate, new, answer=_Answer)
            self.path = list(map(Path, answer.path))
            self._found |= answer.found
        return {name: self._found[name] for name in sorted(names)}


def in_folders(name: str, folders: Iterable[Path], tree: Disk) -> Path | None:
    """Find a module as Python does: a folder without __init__.py counts only as a last resort."""
    loose = []
    for folder in folders:
        if tree.is_file(folder / name / "__init__.py"):
            return folder / name
        for file in (*folder.glob(f"{name}.so"), *folder.glob(f"{name}.*.so")):
            return file
        if tree.is_file(folder / f"{name}.py"):
            return folder / f"{name}.py"
        if tree.is_dir(folder / name):
            loose.append(folder / name)
    return next((folder for folder in loose if has_code(folder, tree)), None)


def has_code(place: Path, tree: Disk) -> bool:
    files = tree.files_under(place)
    return place in files or any(f.suffix == ".py" or COMPILED.search(f.name) for f in files)


def in_revision(name: str, found: Found, tree: Disk, is_entry: bool = False) -> Path | None:
    """The package's path in the git revision `tree`, or None if it is not from that repository.

    Raises LookupError, with the reason, if the package is from that repository but the revision
    cannot supply it.
    """
    if not isinstance(tree, Revision):
        return None
    places = [Path(place) for place in (*found.places, *found.installed)]
    same = next((place for place in places if tree.holds(place) and tree.files_under(place)), None)
    place = same or _anywhere_in(tree, name)
    if not (
        same
        or any(tree.holds(Path(p)) for p in (*found.places, found.project) if p)
        or (place and _is_built_from(found, place, tree))
        or (is_entry and not places)
    ):
        return None
    built = (file for p in places for file in Disk().files_under(p) if COMPILED.search(file.name))
    if unbuilt := next((f for f in built if not (tree.holds(f) and tree.is_file(f))), None):
        raise LookupError(f"its compiled {unbuilt.name} is not in that revision")
    if not place and any(has_code(p, Disk()) for p in places):
        raise LookupError("that revision does not have it")
    return place


def _anywhere_in(revision: Revision, name: str) -> Path | None:
    """The revision's top-level package of that name nearest the root, or None if there is a tie."""
    files = revision.files
    packages = (f.parent for f in files if f.parts[-2:] == (name, "__init__.py"))
    places = [*packages] or [file for file in files if file.name == f"{name}.py"]
    places = [place for place in places if place.with_name("__init__.py") not in files]
    depth = min((len(place.parts) for place in places), default=0)
    highest = [place for place in places if len(place.parts) == depth]
    return highest[0] if len(highest) == 1 else None


def _is_built_from(found: Found, place: Path, revision: Revision) -> bool:
    """Whether an installed distribution is the project to which the revision's `place` belongs."""
    names = "|".join(re.sub(r"[-_.]+", "[-_.]+", name) for name in found.distributions)
    named = re.compile(rf"""\bname\s*=\s*["']?({names})["'\s]""".encode(), re.IGNORECASE)
    files = (folder / name for folder in place.parents for name in _PROJECT_FILES)
    texts = (revision.read(file) for file in files if file in revision.files)
    return bool(names) and any(map(named.search, texts))
