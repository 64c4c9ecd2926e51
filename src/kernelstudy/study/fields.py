"""Values that both a study and its variants hold."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from kernelstudy.base.system import usable_cores
from kernelstudy.model.study import NAME
from kernelstudy.operators import OPERATORS
from kernelstudy.study.nodes import Node
from kernelstudy.study.trees import Disk, Revision

IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]*")


def safe_name(node: Node, what: str) -> str:
    """Names become folders and job names, so they are plain."""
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
    count = node.integer("threads", 1, 1 << 20)
    if count > cores:
        raise node.error(
            f"{count} threads, but this machine has {cores} cores. Use fewer, or 'all'."
        )
    return count


def by_operator(node: Node, ops: Collection[str]) -> dict[str, Node]:
    """One value for every operator, or a map from operator to value."""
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


def existing_file(node: Node, file: str, tree: Disk | None = None) -> Path:
    path = Path(os.path.abspath(node.file.parent / file))
    if not (tree or Disk()).is_file(path):
        where = " at that revision" if isinstance(tree, Revision) else ""
        raise node.error(f"no such file{where}: {file}. Paths are relative to the study file.")
    return path
