"""Read one entry under `variants`."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.credentials import reference_in
from kernelstudy.base.errors import MissingError
from kernelstudy.engine.scenarios.table import USES
from kernelstudy.model.keys import VARIANT_KEYS, Identifier, allows
from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES
from kernelstudy.model.study import TWIN, Auto, Case, Variant
from kernelstudy.study.file_trees import Disk, Revision, open_revision
from kernelstudy.study.package_lookup import Locator
from kernelstudy.study.parsing.entry_points import entry_files, read_source, revision_anchor
from kernelstudy.study.parsing.fields import (
    by_operator,
    existing_file,
    read_value,
    safe_name,
    thread_count,
    words_of,
)
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.params import read_params, read_sweep
from kernelstudy.study.parsing.yaml_nodes import Node
from kernelstudy.variants.interpreters import interpreter_of
from kernelstudy.variants.toolchains.cxx import COMPILED

_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def read_variant(key: Node, entry: Node, ops: Operators, device: str) -> Variant:
    name = safe_name(key, "a variant's name")
    if name.lower() == TWIN:
        raise key.error(f"the name '{TWIN}' is reserved for a built-in control. Choose another.")
    kind, fields = _kind_and_fields(key, entry)
    source = fields.pop(kind)
    _require_taken(kind, fields)
    env, interpreter, locator = _surroundings(kind, fields)
    tree = Disk()
    if "rev" in fields:
        tree = _revision(fields["rev"], _anchor(kind, source, ops, locator))
    variant = read_source(kind, source, ops, device, tree, locator)
    variant = replace(variant, name=name, env=env, interpreter=interpreter)
    _require_taken(variant.kind, fields)  # a shipped kernel's kind is known only now
    for field in (field for field in VARIANT_KEYS if field in fields):  # `params` before `sweep`
        variant = _with(variant, field, fields[field], ops, device, tree)
    return variant


def anchor_of(key: Node, entry: Node, ops: Operators) -> Path:
    """A path in the repository to which this variant's `rev` refers."""
    kind, fields = _kind_and_fields(key, entry)
    return _anchor(kind, fields[kind], ops, _surroundings(kind, fields)[2])


def _kind_and_fields(key: Node, entry: Node) -> tuple[str, dict[str, Node]]:
    what = f"variant '{key.text('a name')}'"
    fields = entry.fields(what, [*CAPABILITIES, *VARIANT_KEYS])
    kinds = [kind for kind in CAPABILITIES if kind in fields]
    if len(kinds) != 1:
        raise key.error(f"{what} needs exactly one of: {', '.join(CAPABILITIES)}.")
    return kinds[0], fields


def _surroundings(kind: str, fields: dict[str, Node]) -> tuple[dict[str, str], str, Locator]:
    """Remove `env` and `interpreter` from `fields`. Return them, and a package locator for them."""
    env = _environment(fields.pop("env"), CAPABILITIES[kind].imported) if "env" in fields else {}
    interpreter = _interpreter(fields.pop("interpreter")) if "interpreter" in fields else ""
    variant = Variant("", kind, {}, env=env, interpreter=interpreter)
    return env, interpreter, Locator(interpreter_of(variant))


def _require_taken(kind: str, fields: dict[str, Node]) -> None:
    for field, node in fields.items():
        if field not in (keys := CAPABILITIES[kind].keys):
            raise node.error(
                f"a `{kind}` variant takes no `{field}`. Remove it. It takes: {', '.join(keys)}."
            )


def _anchor(kind: str, source: Node, ops: Operators, locator: Locator) -> Path:
    first = next(iter(by_operator(source, ops).values()), source).value
    place = first if isinstance(first, str) else ""
    return revision_anchor(place, source.file, locator if CAPABILITIES[kind].imported else None)


def _revision(node: Node, anchor: Path) -> Revision:
    try:
        return open_revision(anchor, node.text("`rev`"))
    except ValueError as error:
        raise node.error(f"{error}.") from None


def _with(
    variant: Variant, field: str, node: Node, ops: Operators, device: str, tree: Disk
) -> Variant:
    """Apply one key to the variant. `read_value` reads any key that the `match` does not list."""
    match field:
        case "params" if node.tag == "str" and node.text("`params`").lower() == "auto":
            if not variant.is_shipped_cpu:
                raise node.error("`params: auto` needs `kernel: cpu`. Give values, or a `sweep`.")
            return replace(variant, auto=Auto())
        case "params":
            return replace(variant, params=read_params(variant, node))
        case "sweep":
            return replace(variant, sweep=read_sweep(variant, node))
        case "threads":
            return replace(variant, threads=thread_count(node))
        case "waive":
            return replace(variant, waive=_waivers(node, ops))
        case "compiler":
            return replace(variant, compiler=_program_path(node, "`compiler`"))
        case "flags":
            return replace(variant, flags=(*variant.flags, *words_of(node)))
        case "sources":
            return replace(variant, units=_units(variant, node, tree))
        case "files":
            return replace(variant, files=(*variant.files, *_files(node, tree)))
        case "rev" if isinstance(tree, Revision):
            return replace(variant, rev=node.text("`rev`"), commit=tree.commit)
        case "arrays":
            return replace(variant, arrays=node.choice(f"`arrays` on {device}", ARRAYS_ON[device]))
        case "inplace":
            return _with_inplace(variant, node)
    return replace(variant, **{field: read_value(node, field, VARIANT_KEYS[field])})


def _program_path(node: Node, what: str) -> str:
    """A program's absolute path, or its bare name, which is later looked up on the PATH."""
    program = node.text(what)
    return os.path.abspath(node.file.parent / program) if os.sep in program else program


def _files(node: Node, tree: Disk) -> tuple[str, ...]:
    return tuple(str(existing_file(item, item.text("a file"), tree)) for item in node.items())


def _units(variant: Variant, node: Node, tree: Disk) -> tuple[str, ...]:
    """The further files to compile, without the entry point's file if `sources` lists it too."""
    entries = entry_files(variant)
    if any(COMPILED.search(entry.name) for entry in entries):
        raise node.error("a shared library is not compiled again. Remove `sources`.")
    return tuple(dict.fromkeys(f for f in _files(node, tree) if [Path(f)] != entries))


def _interpreter(node: Node) -> str:
    """The interpreter's absolute path. A symlink is kept, since its target is outside the venv."""
    program = _program_path(node, "`interpreter`")
    if found := shutil.which(program):
        return os.path.abspath(found)
    if os.sep in program:
        raise node.error(
            f"no such program: {node.value}. Name an environment's python, such as "
            "../old-venv/bin/python. Paths are relative to the study file."
        )
    raise MissingError(
        str(node.error(f"{program} is not on the PATH. Install it, or give its path."))
    )


def _environment(node: Node, paths_from_study: bool) -> dict[str, str]:
    found = {}
    for key, value in node.pairs("`env`"):
        name = key.text("a variable")
        if not allows(Identifier, name) or name.startswith("KS_"):
            raise key.error(f"'{name}' cannot name a variable. Use an identifier; KS_ is reserved.")
        found[name] = "" if value.value == "" else value.text("a variable's value")
        if source := reference_in(found[name]):
            if source not in os.environ:
                raise value.error(f"${source} is not set. Export it in your shell, or remove it.")
        elif paths_from_study and name in _SEARCH_PATHS:
            folders = filter(None, found[name].split(os.pathsep))
            found[name] = os.pathsep.join(os.path.abspath(node.file.parent / f) for f in folders)
    return found


def _waivers(node: Node, ops: Operators) -> dict[str, str]:
    classes = (hard.name for op in ops.values() for hard in op.hard)
    names = dict.fromkeys([*classes, *(scenario.name for scenario in USES)])
    return {
        key.choice("scenario", names): reason.text("the reason for a waiver")
        for key, reason in node.pairs("`waive` (scenario: reason)")
    }


def _with_inplace(variant: Variant, node: Node) -> Variant:
    """Apply `inplace`, which is true, false, or the names of the inputs that are overwritten."""
    if node.tag == "bool":
        return replace(variant, inplace=node.boolean("`inplace`"))
    names = tuple(item.text("an input") for item in node.items())
    return replace(variant, inplace=bool(names), overwrites=names)


def with_known_inputs(variant: Variant, entry: Node, cases: Sequence[Case]) -> Variant:
    """Check the input names under `inplace`, which is possible only once cases are known."""
    if not variant.overwrites:
        return variant
    known = dict.fromkeys(operand.name for case in cases for operand in case.problem.inputs)
    items = entry.fields("a variant", [*CAPABILITIES, *VARIANT_KEYS])["inplace"].items()
    return replace(variant, overwrites=tuple(item.choice("input", known) for item in items))
