"""Write the study that `judge` runs: some candidates against a problem's own reference."""

import ast
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.keys import MAX_VARIANTS
from kernelstudy.model.study import MAX_CASES, TWIN, Study, Variant
from kernelstudy.study.freezing.snapshot import Snapshot, take_snapshot
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.variants import read_variant
from kernelstudy.study.parsing.yaml_nodes import compose

REFERENCE, INDUCTOR = "reference", "inductor"
BASELINES = {REFERENCE: "torch", INDUCTOR: "inductor"}
THREADS = 1  # every variant gets one thread, as in a study that sets no `threads`
# The function or class that a candidate must define, by the suffix of the problem's file.
FUNCTIONS = {".py": "ModelNew", ".json": "run", ".yml": "custom_kernel"}
_KINDS = {".py": "python", ".json": "solution", ".cu": "cuda", ".cpp": "cpp", ".cc": "cpp"}
STUDY = "the study"  # replaces a file name in errors, since this study has no file
_NAME_CHARACTERS = 56


@dataclass(frozen=True)
class Asked:
    problem: Path
    device: str
    timeout_s: float
    constants: Mapping[str, Any]
    workloads: Path | None = None
    dtype: str | None = None


def named(candidates: Sequence[str]) -> dict[str, str]:
    """Name each candidate after its file, and after its folder too if two files share a name."""
    if len(candidates) > (most := MAX_VARIANTS - len(BASELINES)):
        raise InputError(f"judge takes at most {most} candidates at once. Split them.")
    paths = [Path(os.path.abspath(_split(candidate)[0])) for candidate in candidates]
    stems, found = [path.stem for path in paths], dict[str, str]()
    for path, candidate in zip(paths, candidates, strict=True):
        wanted = path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}-{path.stem}"
        found[_unused(wanted, [TWIN, *BASELINES, *found])] = candidate
    return found


def snapshot_of(asked: Asked, files: Mapping[str, str]) -> Snapshot:
    """Write a study of the candidates, and collect its sources. `files` maps names to files.

    A `Judge` passes no candidates. The study then compares only the baselines, and stores no whole
    outputs.
    """
    _require_a_problem(asked)
    variants = {name: _variant(asked, candidate) for name, candidate in files.items()}
    given = {
        "name": plain_name(f"judge-{asked.problem.stem}"),
        "question": f"Are these candidates for {asked.problem.name} right, and faster?",
        "device": asked.device,
        "ops": [os.path.relpath(asked.problem)],
        "set": dict(asked.constants),
        "workloads": asked.workloads and os.path.relpath(asked.workloads),
        "dtypes": asked.dtype and [asked.dtype],
        "variants": variants | {name: {"baseline": peer} for name, peer in BASELINES.items()},
        "compare": [f"{name}/{peer}" for name in files for peer in BASELINES]
        or [f"{INDUCTOR}/{REFERENCE}"],
        "protocol": {"keep_going": True, "timeout_s": asked.timeout_s, "shard_cases": MAX_CASES}
        | ({} if files else {"keep_mb": 0}),
    }
    lines = (f"{key}: {_json(value)}\n" for key, value in given.items() if value)
    with _in_flags():
        return take_snapshot(Path(STUDY), "".join(lines))


def variant_of(asked: Asked, name: str, candidate: str, ops: Operators) -> Variant:
    """Parse a candidate as a variant, to add to the study that `snapshot_of` wrote."""
    with _in_flags():
        root = compose(Path(STUDY), _json({name: _variant(asked, candidate)}))
        ((key, entry),) = root.pairs("a candidate")
        return read_variant(key, entry, ops, asked.device)


def require_candidates(asked: Asked, files: Mapping[str, str]) -> None:
    """Refuse a mistyped or missing candidate before any work is done."""
    _require_a_problem(asked)
    for candidate in files.values():
        _variant(asked, candidate)
        if not os.path.isfile(file := _split(candidate)[0]):
            raise InputError(f"no such file: {file}.")


def seeded(study: Study, seed: int) -> Study:
    return replace(study, protocol=replace(study.protocol, seed=seed))


def _require_a_problem(asked: Asked) -> None:
    if asked.problem.suffix not in FUNCTIONS:
        raise InputError(
            f"{asked.problem}: expected a KernelBench problem.py, a definition.json or a task.yml."
        )


def default_device() -> str:
    return "cpu" if DEVICES["cuda"].missing() else "cuda"


@contextmanager
def _in_flags() -> Iterator[None]:
    """Reword the study parser's errors in terms of flags, since the user wrote no study."""
    try:
        yield
    except InputError as error:
        message = re.sub(rf"{STUDY}:\d+: | Paths are relative to the study file\.", "", str(error))
        raise InputError(re.sub(r"`(set|workloads)`", r"--\1", message)) from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # JSON is valid YAML


def _split(candidate: str) -> tuple[str, str]:
    file, _, symbol = candidate.rpartition(":")
    return (file, symbol) if file and symbol.isidentifier() else (candidate, "")


def _variant(asked: Asked, candidate: str) -> dict[str, str]:
    function = FUNCTIONS[asked.problem.suffix]
    file, symbol = _split(candidate)
    kind, place = _KINDS.get(Path(file).suffix), os.path.relpath(file)
    if kind == "solution":
        if asked.problem.suffix != ".json":
            raise InputError(
                f"{candidate}: a solution's JSON file needs a definition as its problem."
            )
        return {kind: place}
    if not kind or not (symbol or kind == "python"):
        raise InputError(
            f"{candidate}: is not a candidate. Name new.py, new.py:function, solution.json, "
            "kernel.cu:symbol or kernel.cpp:symbol."
        )
    return {kind: f"{place}:{symbol or function}"}


def plain_name(text: str) -> str:
    """Turn `text` into a valid name for a variant, a study or a folder."""
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text).lstrip("_.+-")[:_NAME_CHARACTERS] or "file"


def _unused(wanted: str, taken: Sequence[str]) -> str:
    base = plain_name(wanted)
    choices = (base, *(f"{base}-{number}" for number in range(2, len(taken) + 3)))
    return next(name for name in choices if name.lower() not in map(str.lower, taken))


def constant_of(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(f"--set {text}: write NAME=VALUE, such as --set batch_size=16.")
    try:
        return name, json.loads(_json(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError):
        return name, value
