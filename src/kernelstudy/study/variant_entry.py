"""Read one entry under `variants`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.model.study import TWIN, Auto, Variant
from kernelstudy.study.fields import IDENTIFIER, by_operator, existing_file, safe_name, thread_count
from kernelstudy.study.nodes import Node
from kernelstudy.study.own_operator import Operators
from kernelstudy.study.params import read_params, read_sweep
from kernelstudy.study.trees import Disk, Revision, open_revision
from kernelstudy.variants import BASELINES

COMMON_KEYS = ("params", "sweep", "threads", "waive")
KEYS = {
    "kernel": ("compiler", "flags"),
    "baseline": (),
    "cpp": ("compiler", "flags", "files", "rev"),
    "python": ("arrays", "strided", "inplace", "files", "rev"),
    "command": ("env", "files", "rev"),
}
_ALL_KEYS = dict.fromkeys([*KEYS, *COMMON_KEYS, *(key for keys in KEYS.values() for key in keys)])
_ARRAYS = {"cpu": ("torch", "numpy", "mlx"), "cuda": ("torch", "mlx"), "metal": ("mlx",)}
# Each shipped family: its device, its files' suffix, and the variant that a user would write.
FAMILIES = {
    "cpu": ("cpu", ".cpp", Variant("", "cpp", {}, flags=("-ffp-contract=off",))),
    "triton": ("cuda", ".py", Variant("", "python", {}, strided=True)),
    "metal": ("metal", ".py", Variant("", "python", {}, arrays="mlx", strided=True)),
}


def read_variant(key: Node, entry: Node, ops: Operators, device: str) -> Variant:
    name = safe_name(key, "a variant's name")
    if name.lower() == TWIN:
        raise key.error(f"the name '{TWIN}' is reserved for the control. Choose another.")
    fields = entry.fields(f"variant '{name}'", _ALL_KEYS)
    kinds = [kind for kind in KEYS if kind in fields]
    if len(kinds) != 1:
        raise key.error(f"variant '{name}' needs exactly one of: {', '.join(KEYS)}.")
    (kind,) = kinds
    for field, node in fields.items():
        if field not in (kind, *COMMON_KEYS, *KEYS[kind]):
            raise node.error(f"a `{kind}` variant takes no `{field}`. Remove it.")
    tree = _revision(fields["rev"], fields[kind], ops) if "rev" in fields else Disk()
    variant = replace(_source(kind, fields[kind], ops, device, tree), name=name)
    if isinstance(tree, Revision):
        variant = replace(variant, rev=fields["rev"].text("`rev`"), commit=tree.commit)
    if "files" in fields:
        files = (existing_file(n, n.text("a file"), tree) for n in fields["files"].items())
        variant = replace(variant, files=(*variant.files, *map(str, files)))
    for field, node in fields.items():
        variant = _with(variant, field, node, ops, device)
    return (
        replace(variant, sweep=read_sweep(variant, fields["sweep"]))
        if "sweep" in fields
        else variant
    )


def _revision(node: Node, source: Node, ops: Operators) -> Revision:
    """Of the repository that holds the variant's source; for a program, the study's."""
    first = next(iter(by_operator(source, ops).values()), source)
    file = first.value.rpartition(":")[0] if isinstance(first.value, str) else ""
    try:
        return open_revision(node.file.parent / (file or node.file.name), node.text("`rev`"))
    except ValueError as error:
        raise node.error(f"{error}.") from None


def _source(kind: str, node: Node, ops: Operators, device: str, tree: Disk) -> Variant:
    if kind == "command":
        return _program(node, ops, tree)
    nodes = by_operator(node, ops)
    if not nodes:
        raise node.error(f"`{kind}` is empty. Give it a value.")
    if kind == "baseline":
        return Variant("", kind, {op: n.choice("baseline", BASELINES) for op, n in nodes.items()})
    if kind == "kernel":
        return _shipped(nodes, device)
    if kind == "cpp" and device != "cpu":
        raise node.error("a `cpp` variant runs on the CPU. Use `device: cpu`, or a `python` one.")
    source = {op: _entry_point(n, kind, tree) for op, n in nodes.items()}
    return Variant("", kind, source, arrays=_ARRAYS[device][0])


def _shipped(nodes: dict[str, Node], device: str) -> Variant:
    source = {}
    for op, node in nodes.items():
        family = node.choice("kernel", FAMILIES)
        needs, suffix, variant = FAMILIES[family]
        if needs != device:
            raise node.error(f"`kernel: {family}` needs `device: {needs}`, and this is {device}.")
        path = shipped.KERNELS / family / f"{op}{suffix}"
        if not path.is_file():
            raise node.error(f"there is no shipped {family} kernel of {op}. Give your own.")
        source[op] = f"{path}:{op}"
    return replace(variant, source=source, shipped=True)


def _entry_point(node: Node, kind: str, tree: Disk) -> str:
    file, _, symbol = (part.strip() for part in node.text(f"`{kind}`").rpartition(":"))
    if not file or not symbol.isidentifier() or (kind == "python" and not file.endswith(".py")):
        example = "kernel.cpp:symbol" if kind == "cpp" else "kernel.py:function"
        raise node.error(f"'{node.value}' names no entry point. Write {example}.")
    return f"{existing_file(node, file, tree)}:{symbol}"


def _program(node: Node, ops: Operators, tree: Disk) -> Variant:
    """Words that name files from the study's folder become paths, and are frozen."""
    words = (
        [n.text("a word") for n in node.some("`command`")] if node.tag == "seq" else _words(node)
    )
    if not words:
        raise node.error("`command` is empty. Give the program and its arguments.")
    paths = {
        word: str(existing_file(node, word, tree))
        for place, word in enumerate(words)
        if not os.path.isabs(word)
        and (tree.is_file(node.file.parent / word) or (place == 0 and os.sep in word))
    }
    command = tuple(paths.get(word, word) for word in words)
    source = dict.fromkeys(ops, Path(words[0]).name)
    return Variant("", "command", source, files=tuple(paths.values()), command=command)


def _environment(node: Node) -> dict[str, str]:
    found = {}
    for key, value in node.pairs("`env`"):
        name, text = key.text("a variable"), value.value and value.text("a variable's value")
        if not IDENTIFIER.fullmatch(name) or name.startswith("KS_") or "\0" in text:
            raise key.error(f"'{name}' cannot be set. Use an identifier; KS_ is reserved.")
        found[name] = str(text)
    return found


def _with(variant: Variant, field: str, node: Node, ops: Operators, device: str) -> Variant:
    match field:
        case "params" | "sweep" if variant.kind == "command":
            raise node.error(f"a program takes no `{field}`. Give it `env`, or arguments.")
        case "params" if node.tag == "str" and node.text("`params`").lower() == "auto":
            if not variant.is_shipped_cpu:
                raise node.error("only `kernel: cpu` has a planner. Give params, or a `sweep`.")
            return replace(variant, auto=Auto())
        case "params":
            return replace(variant, params=read_params(variant, node))
        case "threads":
            return replace(variant, threads=thread_count(node))
        case "waive":
            return replace(variant, waive=_waivers(node, ops))
        case "compiler" | "flags" if variant.kind != "cpp":
            raise node.error(f"only a C++ kernel takes `{field}`. Remove it.")
        case "compiler":
            compiler = node.text("`compiler`")
            path = os.path.abspath(node.file.parent / compiler)
            return replace(variant, compiler=path if os.sep in compiler else compiler)
        case "flags":
            return replace(variant, flags=(*variant.flags, *_words(node)))
        case "env":
            return replace(variant, env=_environment(node))
        case "arrays":
            return replace(variant, arrays=node.choice(f"`arrays` on {device}", _ARRAYS[device]))
        case "strided":
            return replace(variant, strided=node.boolean("`strided`"))
        case "inplace":
            return replace(variant, inplace=_inplace(node, ops))
    return variant


def _waivers(node: Node, ops: Operators) -> dict[str, str]:
    classes = dict.fromkeys(
        hard if isinstance(hard, str) else hard.name for op in ops.values() for hard in op.hard
    )
    return {
        key.choice("class of hard input", classes): reason.text("the reason for a waiver")
        for key, reason in node.pairs("`waive` (class: reason)")
    }


def _words(node: Node) -> list[str]:
    try:
        return [word for item in node.items() for word in shlex.split(item.text("a word"))]
    except ValueError as error:
        raise node.error(f"this cannot be split into words: {error}. Close the quote.") from None


def _inplace(node: Node, ops: Operators) -> bool:
    """True, false, or the names of the inputs that are overwritten."""
    if node.tag == "bool":
        return node.boolean("`inplace`")
    names = dict.fromkeys(name for op in ops.values() for name in op.input_names)
    return bool([item.choice("input", names) for item in node.items()])
