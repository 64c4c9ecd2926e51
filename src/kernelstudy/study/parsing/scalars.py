"""Read a study's `scalars`, which override its operators' defaults, such as `eps`."""

from collections.abc import Mapping
from dataclasses import replace

from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Operator
from kernelstudy.oracle.tensors import input_operands
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.yaml_nodes import Node

_LEAST_NORMAL, _MOST = 1.2e-38, 3e38  # float32's range, since kernels take scalars as float32


def read_scalars(node: Node, ops: Operators, shapes: Mapping[str, Shape]) -> Operators:
    """Apply each scalar to every operator that declares it, at its shape in `shapes`."""
    own = {name: _declared(op, shapes[name]) for name, op in ops.items()}
    known = dict.fromkeys(
        key for name, op in ops.items() for key in (*own[name], *op.optional, *op.choices)
    )
    if not known:
        raise node.error("no operator of this study has a scalar. Remove `scalars`.")
    given = node.fields("`scalars`", known)
    return {
        name: replace(
            op,
            scalars={
                key: _like(own[name][key], key, value)
                if key in own[name]
                else value.number(f"`{key}`", _LEAST_NORMAL, _MOST)
                for key, value in given.items()
                if key in own[name] or key in op.optional
            },
            chosen={
                key: given[key].choice(f"value of `{key}`", words)
                for key, words in op.choices.items()
                if key in given
            },
        )
        for name, op in ops.items()
    }


def _declared(op: Operator, shape: Shape) -> dict[str, bool | int | float]:
    """The scalars that the operator's `inputs` declares, with their defaults.

    An operator with `choices` has none. Its `inputs` is not called, since the shape may be valid
    only for a choice other than the default.
    """
    if op.choices:
        return {}
    return {scalar.name: scalar.value for scalar in input_operands(op.inputs(*shape), "float32")[1]}


def _like(default: bool | int | float, key: str, node: Node) -> bool | int | float:
    if isinstance(default, bool):
        return node.boolean(f"`{key}`")
    if isinstance(default, int):
        return node.integer(f"`{key}`", -(2**53), 2**53)
    return float(node.number(f"`{key}`", -1e300, 1e300))
