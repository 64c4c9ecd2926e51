"""A GPU MODE task.yml: its cases, and the files that its harness copies into one folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kernelstudy.base.errors import InputError
from kernelstudy.base.json_files import converted, text_of

Arguments = dict[str, Any]  # the keyword arguments of the task's generate_input
CASES, _GROUPS = "cases", ("tests", "benchmarks")  # a study's `set: {cases: tests}` picks one
SEED = "seed"
_SUBMISSION = "@SUBMISSION@"


@dataclass(frozen=True)
class File:
    name: str
    source: str


@dataclass(frozen=True)
class Task:
    files: list[File]
    tests: list[Arguments] = field(default_factory=list)
    benchmarks: list[Arguments] = field(default_factory=list)
    multi_gpu: bool = False

    @property
    def modules(self) -> dict[str, str]:
        """What the reference and a submission may import, as paths from the task's folder."""
        own = (x for x in self.files if x.source != _SUBMISSION and x.name != "eval.py")
        return {x.name.removesuffix(".py"): x.source for x in own if x.name.endswith(".py")}

    @property
    def settable(self) -> list[str]:
        names = (name for case in (*self.tests, *self.benchmarks) for name in case)
        return [CASES, *(name for name in dict.fromkeys(names) if name != SEED)]

    def cases(self, given: Mapping[str, Any]) -> dict[tuple[int, ...], Arguments]:
        """Each case's arguments, by its sizes. Cases that differ only in their seed count as one.

        `given` overrides arguments. If sizes do not tell all cases apart, each key also ends in the
        case's number.
        """
        if (group := given.get(CASES)) and group not in _GROUPS:
            raise InputError(f"{CASES} is {' or '.join(_GROUPS)}, and not {group!r}.")
        replaced = {name: x for name, x in given.items() if name != CASES}
        found: list[Arguments] = []
        for name in [group] if group else _GROUPS:
            for case in getattr(self, name):
                if (own := case | replaced | ({SEED: 0} if SEED in case else {})) not in found:
                    found.append(own)
        if not found:
            raise InputError(f"the task has no {group or ' or '.join(_GROUPS)}.")
        sizes = [tuple(x for x in case.values() if type(x) is int and x > 0) for case in found]
        if len(set(sizes)) < len(sizes) or not all(sizes):
            sizes = [(*own, number) for number, own in enumerate(sizes, 1)]
        return dict(zip(sizes, found, strict=True))


def read_task(path: Path) -> Task:
    try:
        document = YAML(typ="safe").load(text_of(path))
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{path.name}: this is not valid YAML: {error}") from None
    task = converted(document, Task, path.name)
    if task.multi_gpu:
        raise InputError(f"{path.name}: is a task for several GPUs, and a study uses one.")
    if "reference" not in task.modules:
        raise InputError(f"{path.name}: its `files` have no reference.py.")
    for source in task.modules.values():
        if os.path.isabs(source) or not (path.parent / source).is_file():
            raise InputError(
                f"{path.name}: needs {source}, as a path from its own folder. "
                "Keep the task where it is in its repository."
            )
    return task
