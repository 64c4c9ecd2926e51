"""Read the kinds of value that occur both in a study's keys and in its variants' keys."""

import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import inspect

from kernelstudy.base.errors import InputError
from kernelstudy.base.system import usable_cores
from kernelstudy.model.keys import MAX_THREADS
from kernelstudy.model.study import NAME
from kernelstudy.problems import OPERATORS
from kernelstudy.study.file_trees import Disk, Revision
from kernelstudy.study.parsing.yaml_nodes import Node


def read_value(node: Node, key: str, kind: Any) -> Any:
    """Read a key's value as the msgspec type `kind`. For a union, use the first type that fits."""
    info = inspect.type_info(kind)
    *others, last = info.types if isinstance(info, inspect.UnionType) else [info]
    for form in others:
        with suppress(InputError):
            return _read_as(node, key, form)
    return _read_as(node, key, last)


def _read_as(node: Node, key: str, form: inspect.Type) -> Any:
    """Read a node as the type `form`. An error names the line and the limits; msgspec's do not."""
    match form:
        case inspect.IntType(ge=int(low), le=int(high)):
            return node.integer(f"`{key}`", low, high)
        case inspect.FloatType(ge=int() | float() as least, le=int() | float() as most):
            return node.number(f"`{key}`", least, most)
        case inspect.LiteralType(values=options):
            return node.choice(key, list(map(str, options)))
        case inspect.BoolType():
            return node.boolean(f"`{key}`")
    raise NotImplementedError(f"`{key}` needs a reader of its own")


def words_of(node: Node) -> list[str]:
    try:
        return [word for item in node.items() for word in shlex.split(item.text("a word"))]
    except ValueError as error:
        raise node.error(f"this cannot be split into words: {error}. Close the quote.") from None


def safe_name(node: Node, what: str) -> str:
    """Read a name, which must be safe to use for a folder or a job."""
    name = node.text(what)
    if not NAME.fullmatch(name):
        raise node.error(
            f"'{name[:80]}' cannot be {what}. Use up to 64 letters, digits, '-', '_', '+' and '.', "
            "starting with a letter or digit."
        )
    return name


def thread_count(node: Node) -> int:
    cores = usable_cores()
    if node.text("threads").lower() == "all":
        return cores
    count = node.integer("threads", 1, MAX_THREADS)
    if count > cores:
        raise node.error(
            f"{count} threads, but this machine has {cores} cores. Use fewer, or 'all'."
        )
    return count


def by_operator(node: Node, ops: Collection[str]) -> dict[str, Node]:
    """Each operator's value. `node` is a map by operator, or one value that applies to all."""
    if node.tag != "map":
        return dict.fromkeys(ops, node)
    found: dict[str, Node] = {}
    for key, value in node.pairs("this"):
        op = key.choice("operator", [*OPERATORS, *ops])
        if op not in ops:
            raise key.error(f"'{op}' is not in `ops`. Add it there, or remove it here.")
        if op in found:
            raise key.error(f"'{op}' is given twice. Keep one.")
        found[op] = value
    return found


class NotFound(InputError):
    """A study names a file or a package that is not there."""

    def __init__(self, error: object, name: str = "") -> None:
        super().__init__(str(error))
        self.name = name


def existing_file(node: Node, file: str, tree: Disk | None = None) -> Path:
    path = Path(os.path.abspath(node.file.parent / file))
    if not (tree or Disk()).is_file(path):
        where, remedy = "", "Paths are relative to the study file."
        if isinstance(tree, Revision):
            where = " at that revision"
            if path.is_file():
                remedy = (
                    "If it is new, leave this variant out until it is merged. If it is built, "
                    "check that revision out with `git worktree add`, build it there, and name "
                    "that copy in place of `rev`."
                )
        raise NotFound(node.error(f"no such file{where}: {file}. {remedy}"), path.name)
    return path
