"""Take a snapshot of a study and its sources. Everything is built from the snapshot."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.evidence.closure import Closure
from kernelstudy.evidence.folder import STUDY_FILE
from kernelstudy.evidence.scrub import scrub, scrub_params
from kernelstudy.study.model import Study, Variant
from kernelstudy.study.nodes import read_text
from kernelstudy.study.parse import read_study

_PATH_FLAG = re.compile(r"(-I|-L|-isystem|-iquote|-include|(?!-))(.+)")
_TOOLCHAIN = ("/usr/", "/opt/", "/Library/", "/Applications/")


@dataclass(frozen=True)
class Snapshot:
    study: Study  # with sources relative to `files`
    files: dict[str, bytes]
    imported: frozenset[str]
    origin: Path  # the study file


def take_snapshot(file: Path) -> Snapshot:
    text = read_text(file)
    study, folder = read_study(file, text), Path(os.path.abspath(file.parent))
    files = {STUDY_FILE: scrub(text, [folder]).encode()}
    variants, imported = [], set()
    for variant in study.variants:
        if variant.kind != "baseline":
            variant, frozen, closure = _freeze(variant, folder)
            files |= frozen
            imported |= closure.imported
        variants.append(variant)
    return Snapshot(replace(study, variants=tuple(variants)), files, frozenset(imported), file)


def public_plan(study: Study) -> Study:
    """The study as a run shows it: a compiler's place, and the like, is this machine's business."""
    variants = (
        replace(
            variant,
            compiler=Path(variant.compiler).name,
            flags=tuple(map(scrub, variant.flags)),
            params=scrub_params(variant.params),
            waive={name: scrub(reason) for name, reason in variant.waive.items()},
        )
        for variant in study.variants
    )
    return replace(study, question=scrub(study.question), variants=tuple(variants))


def _freeze(variant: Variant, folder: Path) -> tuple[Variant, dict[str, bytes], Closure]:
    """Each variant gets a tree of its own, in which its files keep their relative places."""
    flags = [_split_flag(flag, folder) for flag in variant.flags]
    named = [path for _, path in flags if path]
    closure = Closure([path for path in named if path.is_dir()])
    entries = {op: source.rpartition(":") for op, source in variant.source.items()}
    for path in [*(Path(file) for file, _, _ in entries.values()), *map(Path, variant.files)]:
        closure.add(path)
    for path in named:
        for needed in [path] if path.is_file() else _libraries(path, variant.flags):
            closure.add(needed)
    root = os.path.commonpath([*(path.parent for path in closure.files), *closure.include_dirs])

    def frozen(path: Path | str) -> str:
        home = Path.home()
        if Path(root) in home.parents and Path(path).is_relative_to(home):
            path = home.with_name("~user") / Path(path).relative_to(home)  # it would name them
        return Path("variants", variant.name, os.path.relpath(path, root)).as_posix()

    variant = replace(
        variant,
        source={op: f"{frozen(file)}:{symbol}" for op, (file, _, symbol) in entries.items()},
        files=tuple(map(frozen, variant.files)),
        flags=tuple(flag + frozen(path) if path else flag for flag, path in flags),
    )
    return variant, {frozen(path): data for path, data in closure.files.items()}, closure


def _split_flag(flag: str, folder: Path) -> tuple[str, Path | None]:
    """A flag that names one of the user's files or folders, as its prefix and that path."""
    match = _PATH_FLAG.fullmatch(flag)
    if match and not match[2].startswith(_TOOLCHAIN) and os.path.exists(folder / match[2]):
        return match[1], Path(os.path.abspath(folder / match[2]))
    return flag, None


def _libraries(folder: Path, flags: tuple[str, ...]) -> list[Path]:
    names = [f"lib{flag[2:]}.a" for flag in flags if flag.startswith("-l")]
    return [folder / name for name in names if (folder / name).is_file()]
