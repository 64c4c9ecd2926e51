"""Read a study's `ops` and `set`: shipped operators by name, and all others from their files."""

import ast
import os
import re
import warnings
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.problem import MAX_ELEMENTS, Foreign
from kernelstudy.oracle.operator import Operator
from kernelstudy.problems import OPERATORS, read_foreign
from kernelstudy.problems.files.reading import is_name, read_operator
from kernelstudy.problems.files.user_file import blamed
from kernelstudy.problems.foreign.definitions import read_definition
from kernelstudy.problems.foreign.task_file import read_task
from kernelstudy.study.parsing.fields import existing_file
from kernelstudy.study.parsing.yaml_nodes import Node

Operators: TypeAlias = dict[str, Operator]

_NAME_CHARACTERS = 64


def read_operators(node: Node, constants: Node | None, device: str) -> Operators:
    """Read `ops`. Each entry of `set` applies to every problem that has a constant so named."""
    entries = [(entry, _file(entry)) for entry in node.some("`ops`")]
    known = {file: settable_in(file) for _, file in entries if file}
    names = dict.fromkeys(name for found in known.values() for name in found or ())
    if constants and not names:
        raise constants.error(
            "`set` is for the constants of a KernelBench problem, the axes of a definition or the "
            "arguments of a task. Remove it, and give `shapes`."
        )
    given = constants.fields("`set`", names) if constants else {}
    found: Operators = {}
    device = gpu_of(device)
    for entry, file in entries:
        with chdir(os.curdir):  # a file's own os.chdir must not move the study or `--out`
            if not file:
                name = entry.choice("operator", OPERATORS)
                operator = found.get(name) or replace(OPERATORS[name], device=device)
            elif (own := known[file]) is None:
                operator = replace(_read_own(entry, file), device=device)
            else:
                own_given = {name: given[name] for name in own if name in given}
                operator = replace(_read_foreign(file, own_given, device), device=device)
        if found.setdefault(operator.name, operator) is not operator:
            raise entry.error(f"two operators are named '{operator.name}'. Rename one's file.")
    return found


def gpu_of(device: str) -> str:
    """Where references run: "cuda" if the study uses CUDA and it is available, or else "cpu"."""
    return device if device == "cuda" and not DEVICES[device].missing() else "cpu"


def _file(node: Node) -> Path | None:
    text = node.text("an operator")
    return existing_file(node, text) if text.endswith((".py", ".json", ".yml")) else None


def settable_in(file: Path) -> list[str] | None:
    """The names that `set` can override in another tool's problem. None for any other file."""
    if file.suffix == ".json":
        return list(read_definition(file).axes)
    if file.suffix == ".yml":
        return read_task(file).settable
    with blamed(file), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes(), str(file))
    names = kernelbench.top_level_names(tree)
    is_own = "inputs" in names and not names.isdisjoint(("reference", "torch_form"))
    return None if is_own or "get_inputs" not in names else kernelbench.constants_of(tree)


def _read_own(node: Node, file: Path) -> Operator:
    """Read a user's own operator, which is named after its file."""
    if not is_name(file.stem) or file.stem.lower() in OPERATORS:
        raise node.error(
            f"'{file.stem}' cannot name an operator. Rename the file: use an identifier of up to "
            "30 characters that is not a shipped operator's name."
        )
    try:
        return read_operator(file)
    except ValueError as error:
        raise node.error(f"{error}.") from None


def _read_foreign(file: Path, given: dict[str, Node], device: str) -> Operator:
    """Read another benchmark's problem. An unfit name is repaired here, not refused."""
    if file.suffix == ".json":
        name = read_definition(file).name
        sizes = ((axis, node.integer(f"`{axis}`", 1, MAX_ELEMENTS)) for axis, node in given.items())
        foreign = Foreign("definition", tuple((axis, str(size)) for axis, size in sizes))
    else:
        constants = tuple((n, repr(_value(n, v))) for n, v in given.items())
        if file.suffix == ".yml":  # every task's file is task.yml, so use its folder's name
            name, foreign = file.parent.name, Foreign("task", constants)
        else:
            name, foreign = file.stem, Foreign("kernelbench", constants)
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_NAME_CHARACTERS]
    fit = name and name.lower() not in OPERATORS
    foreign = replace(foreign, device=device)
    return read_foreign(name if fit else f"{name}_problem".lstrip("_"), file, foreign)


def _value(name: str, node: Node) -> object:
    if node.tag == "seq":
        return [_value(name, item) for item in node.items()]
    return node.param(f"`{name}`")
