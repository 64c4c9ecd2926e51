"""Learn what a variant loads by importing it, for when reading its code is not enough."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.base.errors import MissingError
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.study.freezing import import_trace_script
from kernelstudy.variants.interpreters import Interpreter


@dataclass(frozen=True)
class Trace:
    complete: bool = False  # every entry point was imported to its end
    before: tuple[str, ...] = ()  # folders that the variant put on sys.path, before the defaults
    after: tuple[str, ...] = ()
    # What the variant loaded, apart from installed packages: the paths of each import name, and
    # single files.
    modules: dict[str, tuple[str, ...]] = field(default_factory=dict)
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Attempt:
    entries: list[str]  # files, or modules
    beside: dict[str, Path]  # by import name, the folder that is tried first
    known: dict[str, Path]  # by import name, the folder that is tried last
    texts: dict[Path, bytes]  # a revision's sources, to use in place of the files on disk


def traced(attempt: Attempt, interpreter: Interpreter, timeout_s: float) -> Trace:
    beside, known = (
        {name: str(folder) for name, folder in folders.items()}
        for folders in (attempt.beside, attempt.known)
    )
    texts = {str(file.resolve()): text for file, text in attempt.texts.items()}
    # Take the lock, since an import may compile, which would disturb another study's timing.
    with holding(machine_lock(), shared=True), tempfile.TemporaryDirectory() as scratch:
        try:
            return interpreter.ask(
                import_trace_script.trace,
                *(attempt.entries, beside, known, texts),
                answer=Trace,
                folder=scratch,
                timeout_s=timeout_s,
            )
        except MissingError:  # the import crashed or hung; the build will too, and will record it
            return Trace()
