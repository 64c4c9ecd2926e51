"""Find the problems in one folder, and their candidates in another, in each benchmark's layout."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.json_files import parsed, text_of
from kernelstudy.judge.candidates import FUNCTIONS
from kernelstudy.report.document import printable

_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")  # KernelBench's names
_NUMBERED, _LEVEL = re.compile(r"(\d+)_.*\.py"), re.compile(r"level(\d+)")
_OF_A_SOLUTION = re.compile(rb'"definition"\s*:')
_NAMED_BY_FOLDER = ("definition.json", "task.yml")


@dataclass
class Found:
    """A problem, and its candidates in the order of their names."""

    name: str  # such as "level1/19_ReLU"
    file: Path
    workloads: Path | None
    definition: str  # for a JSON problem (a *definition*): the `name` that solutions refer to
    candidates: list[Path] = field(default_factory=list)

    @property
    def first(self) -> Path | None:
        """The one candidate that KernelBench's score fast_p counts.

        If any file has a name that KernelBench generated, it is sample 0, or None without that
        sample. Otherwise it is the first file.
        """
        samples = {f: int(m[3]) for f in self.candidates if (m := _GENERATED.fullmatch(f.name))}
        return next(
            (file for file in self.candidates if not samples or samples.get(file) == 0), None
        )

    @property
    def number(self) -> int | None:
        return int(match[1]) if (match := _NUMBERED.fullmatch(self.file.name)) else None

    @property
    def level(self) -> int | None:
        return int(match[1]) if (match := _LEVEL.fullmatch(self.file.parent.name)) else None


def find(
    problems: Path, candidates: Path, ours: Collection[Path]
) -> tuple[list[Found], dict[Path, str]]:
    """The problems with their candidates, and for each unmatched candidate, the reason.

    The folders in `ours`, which kernelstudy wrote, are not searched.
    """
    files = [file for file in _files(problems, {*ours, candidates}) if _is_problem(file)]
    if problems == candidates:
        files = [file for file in files if not _is_candidate(file)]
    found, strays = [_problem(file, problems) for file in files], dict[Path, str]()
    homes = {file.parent for file in files if file.name in _NAMED_BY_FOLDER}
    for file in _files(candidates, {*ours, problems}):
        # A definition's own folder also holds its reference, and the sources of its solutions.
        if file in files or (file.suffix == ".py" and file.parent in homes):
            continue
        match _problems_of(file, candidates, found):
            case None:
                pass
            case _ if printable(str(file)) != str(file):
                strays[file] = "its path is not plain text"
            case [problem]:
                problem.candidates.append(file)
            case []:
                strays[file] = "no problem matches it; name it, or its folder, after one"
            case several:
                strays[file] = f"it matches {' and '.join(one.name for one in several)}"
    return found, strays


def _files(folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """The files that can be a problem or a candidate. Hidden ones are left out."""
    for name in sorted(os.listdir(folder), key=_by_number):
        path = folder / name
        if name.startswith((".", "__")) or path in left_out:
            continue
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):  # a link to a parent would loop
                yield from _files(path, left_out)
        elif path.is_file() and (path.suffix in (".py", ".json") or name == "task.yml"):
            yield path


def _by_number(name: str) -> list[str]:
    """A key that sorts 2 before 10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name]


def _is_problem(file: Path) -> bool:
    """Whether the file is a problem. An unreadable file counts as one, so its error is shown."""
    # A file that KernelBench generated is a candidate, even if it defines `get_inputs` too.
    if _GENERATED.fullmatch(file.name):
        return False
    if file.suffix == ".py":
        with suppress(OSError):
            return bool(_NUMBERED.fullmatch(file.name)) or defines(file, "get_inputs")
        return True
    if file.name in _NAMED_BY_FOLDER:
        return True
    return (keys := _keys(file)) is None or "axes" in keys


def _is_candidate(file: Path) -> bool:
    """Whether a file that looks like a problem is a candidate.

    `_is_problem` also accepts a candidate that has a copy of its problem's `get_inputs`, and a
    solution whose JSON is truncated.
    """
    with suppress(OSError):
        if file.suffix == ".py":
            return defines(file, FUNCTIONS[".py"])
        return bool(_OF_A_SOLUTION.search(file.read_bytes()))
    return False


def defines(file: Path, name: str) -> bool:
    """Whether a line of the Python file defines `name`. The file need not parse."""
    text = file.read_text("utf-8-sig", errors="replace")
    return bool(re.search(rf"(?m)^(def |class )?{name}\b", text))


def _keys(file: Path) -> dict[str, Any] | None:
    """A JSON file's top level, or None if it cannot be read."""
    with suppress(InputError, OSError):
        return document if isinstance(document := parsed(text_of(file), file.name), dict) else {}
    return None


def _problem(file: Path, root: Path) -> Found:
    place = file.parent if file.name in _NAMED_BY_FOLDER else file.with_suffix("")
    name = printable(place.name if place == root else place.relative_to(root).as_posix())
    if file.suffix != ".json":
        return Found(name, file, None, "")
    # SOL-ExecBench keeps workloads beside a definition, and FlashInfer-Bench in a parallel tree.
    places = [file.with_name("workload.jsonl")] if file.name in _NAMED_BY_FOLDER else []
    for top in (folder for folder in file.parents if folder.name == "definitions"):
        places.append(top.with_name("workloads") / file.relative_to(top).with_suffix(".jsonl"))
    definition = str((_keys(file) or {}).get("name", place.name))
    return Found(name, file, next(filter(Path.is_file, places), None), definition)


def _problems_of(file: Path, root: Path, problems: Sequence[Found]) -> list[Found] | None:
    """The problems that the file may be for. None if it is no candidate."""
    if match := _GENERATED.fullmatch(file.name):
        level, number = int(match[1]), int(match[2])
        return [p for p in problems if p.number == number and p.level in (level, None)]
    if file.suffix == ".py":
        return _by_path(file, root, problems)
    keys = _keys(file) if file.suffix == ".json" else {}
    if keys is None:  # a broken solution is still a candidate of the problem whose folder has it
        return _by_path(file, root, problems)
    if "definition" not in keys:
        return None
    named = [p for p in problems if p.definition and p.definition == keys["definition"]]
    return _by_path(file, root, named) or named


def _by_path(file: Path, root: Path, problems: Sequence[Found]) -> list[Found]:
    """The problems whose name matches the file's folder, or else the file's own name."""
    for place in (file.parent, file.with_suffix("")):
        whole = [p for p in problems if root / p.name == place]
        if found := whole or [p for p in problems if Path(p.name).name == place.name]:
            return found
    return []
