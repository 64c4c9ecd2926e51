"""A definition and a workload, as FlashInfer-Bench and SOL-ExecBench write them."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

_OPERATIONS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: float(base) ** exponent,  # a float overflows; an int could hang
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


@dataclass(frozen=True)
class Axis:
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str = ""


@dataclass(frozen=True)
class Declared:
    shape: list[str] | None  # None for a Python scalar
    dtype: str
    description: str | None = None

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[axis] if axis in sizes else int(axis) for axis in self.shape or ())


@dataclass(frozen=True)
class Definition:
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, Declared]
    outputs: dict[str, Declared]
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None

    def sizes(self, given: Mapping[str, int]) -> dict[str, int]:
        """Every axis's size. `given` has the variable axes, and may override others."""
        found = {name: x.value for name, x in self.axes.items() if x.value is not None} | {**given}
        for name, axis in self.axes.items():
            if name not in found:
                found[name] = _size(name, axis.expression, found)
        return found


@dataclass(frozen=True)
class Given:
    """Where a workload takes one input from."""

    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


@dataclass(frozen=True)
class Workload:
    uuid: str
    axes: dict[str, int]
    inputs: dict[str, Given] = field(default_factory=dict)


def _size(name: str, expression: str, sizes: Mapping[str, int]) -> int:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return number
            case ast.Name(id=axis):
                return sizes[axis]
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATIONS[type(op)](value(left), value(right))
            case ast.UnaryOp(op=sign, operand=operand):
                return _OPERATIONS[type(sign)](value(operand))
        raise SyntaxError

    try:
        if (size := value(ast.parse(expression, mode="eval").body)) == int(size) >= 0:
            return int(size)
    except (SyntaxError, KeyError, ArithmeticError, TypeError):
        pass
    raise ValueError(
        f"the axis {name} is '{expression[:80]}', which gives no whole number from the other axes"
    )
