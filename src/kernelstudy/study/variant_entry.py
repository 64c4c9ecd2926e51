"""Read one entry under `variants`."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelstudy import operators, shipped
from kernelstudy.study.fields import by_operator, safe_name, thread_count
from kernelstudy.study.model import TWIN, Param, Variant
from kernelstudy.study.nodes import Node
from kernelstudy.variants import BASELINES

COMMON_KEYS = ("params", "threads", "waive")
KEYS = {
    "kernel": ("compiler", "flags"),
    "baseline": (),
    "cpp": ("compiler", "flags", "files"),
    "python": ("arrays", "strided", "inplace", "files"),
}
_ALL_KEYS = dict.fromkeys([*KEYS, *COMMON_KEYS, *(key for keys in KEYS.values() for key in keys)])
_ARRAYS = {"cpu": ("torch", "numpy", "mlx"), "cuda": ("torch", "mlx"), "metal": ("mlx",)}
# Each shipped family: its device, its files' suffix, and the variant that a user would write.
FAMILIES = {
    "cpu": ("cpu", ".cpp", Variant("", "cpp", {}, flags=("-ffp-contract=off",))),
    "triton": ("cuda", ".py", Variant("", "python", {}, strided=True)),
    "metal": ("metal", ".py", Variant("", "python", {}, arrays="mlx", strided=True)),
}


def read_variant(key: Node, entry: Node, ops: Sequence[str], device: str) -> Variant:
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
    variant = replace(_source(kind, fields[kind], ops, device), name=name)
    for field, node in fields.items():
        variant = _with(variant, field, node, ops, device)
    return variant


def _source(kind: str, node: Node, ops: Sequence[str], device: str) -> Variant:
    nodes = by_operator(node, ops)
    if not nodes:
        raise node.error(f"`{kind}` is empty. Give it a value.")
    if kind == "baseline":
        return Variant("", kind, {op: n.choice("baseline", BASELINES) for op, n in nodes.items()})
    if kind == "kernel":
        return _shipped(nodes, device)
    if kind == "cpp" and device != "cpu":
        raise node.error("a `cpp` variant runs on the CPU. Use `device: cpu`, or a `python` one.")
    source = {op: _entry_point(n, kind) for op, n in nodes.items()}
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


def _entry_point(node: Node, kind: str) -> str:
    file, _, symbol = (part.strip() for part in node.text(f"`{kind}`").rpartition(":"))
    if not file or not symbol.isidentifier() or (kind == "python" and not file.endswith(".py")):
        example = "kernel.cpp:symbol" if kind == "cpp" else "kernel.py:function"
        raise node.error(f"'{node.value}' names no entry point. Write {example}.")
    return f"{_existing(node, file)}:{symbol}"


def _existing(node: Node, file: str) -> Path:
    path = Path(os.path.abspath(node.file.parent / file))
    if not os.path.isfile(path):
        raise node.error(f"no such file: {file}. Paths are relative to the study file.")
    return path


def _with(variant: Variant, field: str, node: Node, ops: Sequence[str], device: str) -> Variant:
    match field:
        case "params":
            return replace(variant, params=_params(variant, node))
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
            return replace(variant, flags=(*variant.flags, *_flags(node)))
        case "files":
            files = (_existing(n, n.text("a file")) for n in node.items())
            return replace(variant, files=tuple(map(str, files)))
        case "arrays":
            return replace(variant, arrays=node.choice(f"`arrays` on {device}", _ARRAYS[device]))
        case "strided":
            return replace(variant, strided=node.boolean("`strided`"))
        case "inplace":
            return replace(variant, inplace=_inplace(node, ops))
    return variant


def _params(variant: Variant, node: Node) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for key, value in node.pairs("`params`"):
        name = key.text("a param")
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or name.upper().startswith("KS_"):
            raise key.error(f"'{name}' cannot be a param. Use an identifier; KS_ is reserved.")
        if variant.kind == "cpp" and name.upper() in map(str.upper, params):
            raise key.error(f"the macro {name.upper()} is given twice. Keep one.")
        params[name] = value.param(f"the param '{name}'")
        if variant.kind == "baseline":
            for peer in variant.source.values():
                known = BASELINES[peer].params
                if name not in known:
                    raise key.error(
                        f"`{peer}` takes no '{name}'; only: {', '.join(known) or 'none'}."
                    )
                params[name] = value.choice(name, known[name])
    return params


def _waivers(node: Node, ops: Sequence[str]) -> dict[str, str]:
    classes = dict.fromkeys(hard.name for op in ops for hard in operators.get(op).hard)
    return {
        key.choice("class of hard input", classes): reason.text("the reason for a waiver")
        for key, reason in node.pairs("`waive` (class: reason)")
    }


def _flags(node: Node) -> list[str]:
    try:
        return [word for item in node.items() for word in shlex.split(item.text("a flag"))]
    except ValueError as error:
        raise node.error(f"`flags` cannot be split into words: {error}. Close the quote.") from None


def _inplace(node: Node, ops: Sequence[str]) -> bool:
    """True, false, or the names of the inputs that are overwritten."""
    if node.tag == "bool":
        return node.boolean("`inplace`")
    names = dict.fromkeys(operand.name for op in ops for operand in operators.get(op).operands)
    return bool([item.choice("input", names) for item in node.items()])
