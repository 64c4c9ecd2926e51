"""Read what a variant runs: an entry point, a shipped kernel, a baseline or a command line."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES, Capabilities, capabilities
from kernelstudy.model.study import Variant
from kernelstudy.oracle.operator import Operator
from kernelstudy.study.file_trees import Disk
from kernelstudy.study.package_lookup import Found, Locator, in_folders, in_revision
from kernelstudy.study.parsing.fields import NotFound, by_operator, existing_file, words_of
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.yaml_nodes import Node
from kernelstudy.variants.registry import BASELINES

# For each value of `kernel:`: its device, its files' suffix, and the variant that it expands to.
FAMILIES = {
    "cpu": ("cpu", ".cpp", Variant("", "cpp", {}, flags=("-ffp-contract=off",))),
    "triton": ("cuda", ".py", Variant("", "python", {}, strided=True)),
    "metal": ("metal", ".py", Variant("", "python", {}, arrays="mlx", strided=True)),
}


def entry_files(variant: Variant) -> list[Path]:
    """The files of a variant's entry points. It is empty once they are copied into a run."""
    return [Path(place) for place in _places(variant) if os.path.isabs(place)]


def entry_modules(variant: Variant) -> list[str]:
    return [place for place in _places(variant) if not os.path.isabs(place)]


def _places(variant: Variant) -> list[str]:
    sources = variant.source.values() if capabilities(variant.kind).examples else ()
    return list(dict.fromkeys(source.rpartition(":")[0] for source in sources))


def revision_anchor(source: str, study_file: Path, locator: Locator | None) -> Path:
    """A path in the repository to which `rev` refers: the source's path, or else the study's."""
    place = source.rpartition(":")[0].strip()
    if not (locator and _is_module(place)):
        return study_file.parent / (place or study_file.name)
    name = place.partition(".")[0]
    found = Found() if name in sys.stdlib_module_names else locator.locate([name])[name]
    return Path(found.project or next(iter(found.places), study_file))


def _is_module(place: str) -> bool:
    return not place.endswith(".py") and all(part.isidentifier() for part in place.split("."))


def read_source(
    name: str, node: Node, ops: Operators, device: str, tree: Disk, locator: Locator
) -> Variant:
    """Read what a variant of the kind `name` runs. The caller sets its name and its other keys."""
    kind = CAPABILITIES[name]
    if device not in kind.devices:
        raise node.error(
            f"a `{name}` variant does not run on {device}. "
            f"Use `device: {kind.devices[0]}`, or another kind of variant."
        )
    if kind.program:
        return _program(name, node, ops, tree)
    nodes = by_operator(node, ops)
    if not nodes:
        raise node.error(f"`{name}` is empty. Give it a value.")
    if kind.peer:
        return Variant("", name, {op: n.choice(name, BASELINES) for op, n in nodes.items()})
    if kind.shorthand:
        return _shipped(nodes, device)
    if kind.packed:
        return Variant("", name, {op: _packed(n, ops[op], tree) for op, n in nodes.items()})
    source = {op: _entry_point(n, name, kind, tree, locator) for op, n in nodes.items()}
    variant = Variant("", name, source)
    return replace(variant, arrays=ARRAYS_ON[device][0]) if "arrays" in kind.keys else variant


def _shipped(nodes: dict[str, Node], device: str) -> Variant:
    source = {}
    for op, node in nodes.items():
        family = node.choice("kernel", FAMILIES)
        needs, suffix, variant = FAMILIES[family]
        if needs != device:
            raise node.error(f"`kernel: {family}` needs `device: {needs}`, and this is {device}.")
        path = shipped.KERNELS / family / f"{op}{suffix}"
        if not path.is_file():
            raise node.error(
                f"there is no shipped {family} kernel of {op}. Use another kind of variant."
            )
        source[op] = f"{path}:{op}"
    return replace(variant, source=source, shipped=True)


def _packed(node: Node, op: Operator, tree: Disk) -> str:
    """The entry point of a solution's JSON file: its path, a colon, and no symbol."""
    if not op.has_workloads:
        raise node.error(
            f"`solution` needs a definition's JSON file, and {op.name} has none. Use `python`."
        )
    return f"{existing_file(node, node.text('`solution`'), tree)}:"


def _entry_point(node: Node, name: str, kind: Capabilities, tree: Disk, locator: Locator) -> str:
    file, _, symbol = (part.strip() for part in node.text(f"`{name}`").rpartition(":"))
    if kind.imported and _is_module(file) and symbol.isidentifier():
        _require_package(node, file.partition(".")[0], tree, locator)
        return f"{file}:{symbol}"
    if not file or not symbol.isidentifier() or (kind.imported and not file.endswith(".py")):
        examples = " or ".join(kind.examples)
        raise node.error(f"'{node.value}' names no entry point. Write {examples}.")
    return f"{existing_file(node, file, tree)}:{symbol}"


def _require_package(node: Node, name: str, tree: Disk, locator: Locator) -> None:
    found = locator.locate([name])[name]
    if not (
        found.places
        or found.installed
        or name in sys.stdlib_module_names
        or in_folders(name, [*locator.path, node.file.parent], tree)
        or in_revision(name, found, tree, is_entry=True)
    ):
        error = node.error(
            f"no package '{name}' is installed, on PYTHONPATH or beside the study. "
            "Install it, or name a file: kernel.py:function."
        )
        raise NotFound(error, name)


def _program(name: str, node: Node, ops: Operators, tree: Disk) -> Variant:
    """Read a command line. A file that it names relative to the study is copied into the run."""
    listed = node.tag == "seq"
    words = [n.text("a word") for n in node.some(f"`{name}`")] if listed else words_of(node)
    if not words:
        raise node.error(f"`{name}` is empty. Give the program and its arguments.")
    paths = {
        word: str(existing_file(node, word, tree))
        for place, word in enumerate(words)
        if not os.path.isabs(word)
        and (tree.is_file(node.file.parent / word) or (place == 0 and os.sep in word))
    }
    command = tuple(paths.get(word, word) for word in words)
    source = dict.fromkeys(ops, Path(words[0]).name)
    return Variant("", name, source, files=tuple(paths.values()), command=command)
