"""Take a snapshot of a study and its sources. Everything is built from the snapshot."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelstudy.base.scrub import scrub, scrub_param, scrub_params
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Case, Study, Variant
from kernelstudy.store.folder import STUDY_FILE
from kernelstudy.study.closure import Closure
from kernelstudy.study.nodes import read_text
from kernelstudy.study.parse import read_study
from kernelstudy.study.trees import Disk, open_revision

_PATH_FLAG = re.compile(r"(-I|-L|-isystem|-iquote|-include|(?!-))(.+)")
_TOOLCHAIN = ("/usr/", "/opt/", "/Library/", "/Applications/")


@dataclass(frozen=True)
class Snapshot:
    study: Study  # with sources relative to `files`
    files: dict[str, bytes]
    imported: frozenset[str]
    origin: Path  # the study file
    paths: frozenset[Path] = frozenset()  # of all that was read from the disk


def take_snapshot(file: Path) -> Snapshot:
    text = read_text(file)
    study, folder = read_study(file, text), Path(os.path.abspath(file.parent))
    files = {STUDY_FILE: scrub(text, [folder]).encode()}
    freezer = _Freezer(folder, files, {folder / file.name})
    study = replace(
        study,
        variants=tuple(map(freezer.variant, study.variants)),
        cases=tuple(map(freezer.case, study.cases)),
    )
    return Snapshot(study, files, frozenset(freezer.imported), file, frozenset(freezer.paths))


def public_plan(study: Study) -> Study:
    """The study as a run shows it: a compiler's place, and the like, is this machine's business."""
    variants = (
        replace(
            variant,
            compiler=Path(variant.compiler).name,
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


@dataclass
class _Freezer:
    folder: Path  # the study's
    files: dict[str, bytes]
    paths: set[Path]
    imported: set[str] = field(default_factory=set)
    _places: dict[str, str] = field(default_factory=dict)

    def variant(self, variant: Variant) -> Variant:
        if capabilities(variant.kind).peer:
            return variant
        entries = {op: source.rpartition(":") for op, source in variant.source.items()}
        sources = [] if variant.command else [Path(file) for file, _, _ in entries.values()]
        anchor = sources[0] if sources else self.folder / STUDY_FILE
        tree = open_revision(anchor, variant.commit) if variant.commit else Disk()
        flags = [_split_flag(flag, self.folder, tree) for flag in variant.flags]
        named = [path for _, path in flags if path]
        closure = Closure([path for path in named if tree.is_dir(path)], tree)
        archives = [f"lib{flag[2:]}.a" for flag in variant.flags if flag.startswith("-l")]
        named += [folder / archive for folder in closure.include_dirs for archive in archives]
        needed = [*sources, *map(Path, variant.files), *filter(tree.is_file, named)]
        frozen = self._keep(closure, needed, Path("variants", variant.name))
        if sources:
            source = {op: f"{frozen(file)}:{symbol}" for op, (file, _, symbol) in entries.items()}
            variant = replace(variant, source=source)
        return replace(
            variant,
            files=tuple(map(frozen, variant.files)),
            flags=tuple(flag + frozen(path) if path else flag for flag, path in flags),
            command=tuple(frozen(w) if w in variant.files else w for w in variant.command),
        )

    def case(self, case: Case) -> Case:
        files = (replace(f, file=self._once(f.file, Path("inputs", f.input))) for f in case.files)
        if own := case.signature:
            own = replace(own, source=self._once(own.source, Path("operators", case.op)))
        return replace(case, signature=own, files=tuple(files))

    def _once(self, file: str, under: Path) -> str:
        if file not in self._places:
            self._places[file] = self._keep(Closure(), [Path(file)], under)(file)
        return self._places[file]

    def _keep(
        self, closure: Closure, needed: Iterable[Path], under: Path
    ) -> Callable[[Path | str], str]:
        """Freeze a tree in which files keep their relative places. Returns where each went."""
        for path in needed:
            closure.add(path)
        folders = [*(path.parent for path in closure.files), *closure.include_dirs]
        root, home = Path(os.path.commonpath(folders or [self.folder])), Path.home()

        def frozen(path: Path | str) -> str:
            if root in home.parents and Path(path).is_relative_to(home):
                path = home.with_name("~user") / Path(path).relative_to(home)  # it would name them
            return (under / os.path.relpath(path, root)).as_posix()

        self.files |= {frozen(path): data for path, data in closure.files.items()}
        self.paths |= closure.files.keys()
        self.imported |= closure.imported
        return frozen


def _split_flag(flag: str, folder: Path, tree: Disk) -> tuple[str, Path | None]:
    """A flag that names one of the user's files or folders, as its prefix and that path."""
    match = _PATH_FLAG.fullmatch(flag)
    if match and not match[2].startswith(_TOOLCHAIN):
        path = Path(os.path.abspath(folder / match[2]))
        if tree.is_file(path) or tree.is_dir(path):
            return match[1], path
    return flag, None
