"""Read a variant's `params` and `sweep`."""

import math
from collections.abc import Collection

from kernelstudy.model.keys import Identifier, allows
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import MAX_SETTINGS, Param, Variant
from kernelstudy.study.parsing.yaml_nodes import Node
from kernelstudy.variants.registry import BASELINES


def read_params(variant: Variant, node: Node) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for key, value in node.pairs("`params`"):
        name = _param_name(variant, key, params)
        params[name] = _param_value(variant, key, value)
    return params


def read_sweep(variant: Variant, node: Node) -> dict[str, tuple[Param, ...]]:
    """Read `sweep`. A value may repeat, to show how far noise alone separates equal settings."""
    if variant.auto:
        raise node.error(
            "a variant cannot have both `params: auto` and `sweep`. Make two variants."
        )
    sweep: dict[str, tuple[Param, ...]] = {}
    for key, values in node.pairs("`sweep` (param: [values])"):
        name = _param_name(variant, key, [*variant.params, *sweep])
        sweep[name] = tuple(_param_value(variant, key, v) for v in values.some(f"'{name}'"))
    if not sweep:
        raise node.error("`sweep` is empty. Give it a param and its values: {unroll: [1, 2, 4]}.")
    if (count := math.prod(map(len, sweep.values()))) > MAX_SETTINGS:
        raise node.error(f"a sweep has at most {MAX_SETTINGS} settings, not {count}. List fewer.")
    return sweep


def _param_name(variant: Variant, key: Node, taken: Collection[str]) -> str:
    name = key.text("a param")
    if not allows(Identifier, name) or name.upper().startswith("KS_"):
        raise key.error(f"'{name}' cannot be a param. Use an identifier; KS_ is reserved.")
    if name in taken:
        raise key.error(f"'{name}' is in both `params` and `sweep`. Keep one.")
    if capabilities(variant.kind).compiled and name.upper() in map(str.upper, taken):
        raise key.error(f"the macro {name.upper()} is given twice. Keep one.")
    return name


def _param_value(variant: Variant, key: Node, node: Node) -> Param:
    name = key.text("a param")
    if node.tag == "seq":
        raise node.error(f"the param '{name}' is a list. Give one value, or put it under `sweep`.")
    value = node.param(f"the param '{name}'")
    for peer in variant.source.values() if capabilities(variant.kind).peer else ():
        known = BASELINES[peer].params
        if name not in known:
            raise key.error(
                f"`{peer}` has no param '{name}'. It has: {', '.join(known) or 'none'}."
            )
        value = node.choice(name, known[name])
    return value
