"""Plan which candidates a suite must judge. A verdict is cached under a hash of its inputs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError, KernelstudyError
from kernelstudy.base.files import read_json
from kernelstudy.base.hashing import bytes_hash, document_hash
from kernelstudy.base.modules import paths_beside
from kernelstudy.judge.candidates import FUNCTIONS
from kernelstudy.judge.suite.layouts import Found, defines
from kernelstudy.judge.verdicts import Candidate
from kernelstudy.model.records import Machine
from kernelstudy.pipeline.job import WorkFolder
from kernelstudy.problems.foreign.task_file import read_task
from kernelstudy.report.document import printable
from kernelstudy.study.file_trees import Disk
from kernelstudy.study.freezing.walk import Walk
from kernelstudy.study.package_lookup import Locator
from kernelstudy.study.parsing.operators import settable_in
from kernelstudy.variants import installed_packages
from kernelstudy.variants.interpreters import Interpreter
from kernelstudy.variants.versions import measuring_code_hash


@dataclass(frozen=True)
class Options:
    """The command's options that bear on a verdict."""

    device: str
    timeout_s: float
    constants: dict[str, Any]
    dtype: str | None
    check: bool
    quick: bool


@dataclass(frozen=True)
class Entry:
    """One candidate."""

    name: str  # its path under the folder of candidates
    file: str
    is_first: bool  # whether it is the one candidate that KernelBench's score fast_p counts
    key: str  # a hash of the files, options and versions that decide its verdict


@dataclass(frozen=True)
class Planned:
    """One problem, with only those options that apply to it."""

    name: str
    file: str
    workloads: str | None
    options: Options
    entries: list[Entry]


@dataclass(frozen=True)
class Plan:
    format: int
    options: Options
    problems: dict[str, Planned]  # keyed by each problem's number, which also names its job


@dataclass(frozen=True)
class Stored:
    format: int
    result: Candidate
    cautions: list[str]  # the cautions about the candidate's problem
    machine: Machine


@dataclass(frozen=True)
class SuiteFolder(WorkFolder):
    @property
    def plan_file(self) -> Path:
        return self.work / "plan.json"

    @property
    def verdicts(self) -> Path:
        return self.work / "verdicts"

    @property
    def errors(self) -> Path:
        """The folder of errors that left a problem unjudged. Each command tries those again."""
        return self.work / "errors"

    def verdict_file(self, entry: Entry) -> Path:
        return self.verdicts / f"{entry.key}.json"

    def load_error_file(self, number: str) -> Path:
        return self.errors / f"{number}.json"

    def stored(self, entry: Entry) -> Stored | None:
        file = self.verdict_file(entry)
        return read_json(file, Stored, str(file)) if file.exists() else None

    def unjudged(self, problem: Planned) -> list[Entry]:
        return [entry for entry in problem.entries if not self.verdict_file(entry).exists()]


class Keys:
    """Computes a verdict's cache key: a hash of the candidate, problem, options and versions.

    The hash also covers every file that the candidate or the problem imports or names.
    """

    def __init__(self) -> None:
        self._locator, self._code = Locator(Interpreter()), measuring_code_hash()
        self._versions = Interpreter().ask(
            installed_packages.versions, ["numpy", "torch", "triton"], answer=dict[str, str]
        )

    def of_problem(self, problem: Planned) -> str:
        files = [Path(file) for file in (problem.file, problem.workloads) if file]
        if files[0].suffix == ".yml":
            with suppress(KernelstudyError, OSError):  # the problem's job reports the error
                files += paths_beside(files[0], read_task(files[0]).modules).values()
        return document_hash([self._code, self._versions, problem.options, self._hashes(files)])

    def of_candidate(self, problem_key: str, file: Path) -> str:
        return document_hash([problem_key, self._hashes([file])])

    def used_by(self, files: Sequence[Path]) -> set[Path]:
        """The files themselves, and those that they import or name."""
        walk = Walk(Disk(), self._locator, files[0].parent, lenient=True)
        with suppress(KernelstudyError, OSError, RecursionError, MemoryError):  # reported later
            walk.run(files)
        return {*files, *(file for group in walk.groups for file in group.files)}

    def _hashes(self, files: Sequence[Path]) -> dict[str, str]:
        hashes = {}
        for file in self.used_by(files):
            with suppress(KernelstudyError, OSError):
                hashes[str(file)] = bytes_hash(Disk().read(file))
        return hashes


def without_helpers(
    found: Sequence[Found], strays: Mapping[Path, str], keys: Keys
) -> tuple[list[Found], dict[Path, str]]:
    """Drop helper modules: files that a candidate imports, but that are not candidates."""
    helpers = {
        used
        for problem in found
        for file in problem.candidates
        for used in keys.used_by([file]) - {file}
        if used in strays
        or (used in problem.candidates and not defines(used, FUNCTIONS[problem.file.suffix]))
    }
    kept = [replace(p, candidates=[f for f in p.candidates if f not in helpers]) for p in found]
    return kept, {file: why for file, why in strays.items() if file not in helpers}


def planned(found: Sequence[Found], root: Path, options: Options, keys: Keys) -> list[Planned]:
    """Plan each problem, with the `--set` constants that it defines. `root` has the candidates."""
    settable = {p.file: _settable(p.file) if options.constants else [] for p in found}
    for name in options.constants:
        if not any(name in names for names in settable.values()):
            raise InputError(f"--set {name}: no problem has a constant or an axis of that name.")
    problems = []
    for one in found:
        constants = {n: value for n, value in options.constants.items() if n in settable[one.file]}
        dtype = options.dtype if one.file.suffix == ".py" else None
        own = replace(options, constants=constants, dtype=dtype)
        workloads = printable(str(one.workloads)) if one.workloads else None
        problem = Planned(one.name, printable(str(one.file)), workloads, own, [])
        key = keys.of_problem(problem) if one.candidates else ""
        first = one.first
        for file in one.candidates:
            name, is_first = file.relative_to(root).as_posix(), file == first
            problem.entries.append(Entry(name, str(file), is_first, keys.of_candidate(key, file)))
        problems.append(problem)
    return problems


def _settable(problem: Path) -> Iterable[str]:
    with suppress(KernelstudyError, OSError):  # the problem's job reports the error
        return settable_in(problem) or ()
    return ()
