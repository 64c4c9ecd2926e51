"""Read the file of a user's own operator, and find its signature at each shape."""

import inspect
import math
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.modules import load_module
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.operators import OPERATORS
from kernelstudy.operators.definition import Operator, Shape
from kernelstudy.operators.own import Signature, as_arrays, call
from kernelstudy.study.fields import existing_file
from kernelstudy.study.nodes import Node

# Beyond this the reference is too slow to run only for its outputs' shapes.
_PROBED_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class OwnOperator:
    name: str
    file: Path
    module: ModuleType

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.module.inputs).parameters)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.module.reference).parameters)

    @property
    def hard(self) -> tuple[str, ...]:
        return tuple(getattr(self.module, "HARD", ()))

    def signature(self, shape: Shape, dtype: str) -> Signature:
        file, module = str(self.file), self.module
        given = call(file, module.inputs, *shape)
        if not isinstance(given, dict) or not given or not all(map(_is_name, given)):
            raise InputError(f"{file}: inputs must return a dict, such as {{'x': (M, N)}}.")
        inputs = tuple((name, self._shape(dims)) for name, dims in given.items())
        size = sum(math.prod(dims) for _, dims in inputs)
        if hasattr(module, "outputs"):
            outputs = call(file, module.outputs, *shape)
            if not isinstance(outputs, list) or not outputs:
                raise InputError(f"{file}: outputs must return a list of shapes, such as [(M, N)].")
        elif size > _PROBED_ELEMENTS:
            raise InputError(f"{file}: at this size, define outputs(...) too: a list of shapes.")
        else:
            ones = (np.ones(dims) for _, dims in inputs)
            outputs = [part.shape for part in as_arrays(call(file, module.reference, *ones))]
        outputs = tuple(self._shape(dims, scalar=True) for dims in outputs)
        moved = size + sum(map(math.prod, outputs))
        if hasattr(module, "bytes_moved"):
            item = DTYPES[dtype].itemsize
            moved = -(-int(call(file, module.bytes_moved, item, *shape)) // item)
        return Signature(file, inputs, outputs, moved, self.hard)

    def _shape(self, dims: Any, scalar: bool = False) -> Shape:
        sizes = dims if isinstance(dims, tuple | list) else [dims]
        whole = all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
        if not whole or not (sizes or scalar):
            raise InputError(f"{self.file}: {dims!r} is not a shape. Use positive whole numbers.")
        return tuple(map(int, sizes))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 30


Operators: TypeAlias = dict[str, Operator | OwnOperator]


def read_operators(node: Node) -> Operators:
    found: Operators = {}
    for entry in node.some("`ops`"):
        if not entry.text("an operator").endswith(".py"):
            name = entry.choice("operator", OPERATORS)
            found[name] = OPERATORS[name]
        elif (own := _read_own(entry)).name in found:
            raise entry.error(f"two operators are named '{own.name}'. Rename one's file.")
        else:
            found[own.name] = own
    return found


def _read_own(node: Node) -> OwnOperator:
    """The operator is named after its file."""
    file = existing_file(node, node.text("an operator"))
    if not _is_name(file.stem) or file.stem.lower() in OPERATORS:
        raise node.error(
            f"'{file.stem}' cannot name an operator. Give the file the name of an identifier of "
            "up to 30 letters, which no shipped operator has."
        )
    own = OwnOperator(file.stem, file, call(str(file), load_module, file))
    for function in ("inputs", "reference"):
        if not callable(getattr(own.module, function, None)):
            raise node.error(f"{file.name} defines no {function}(...). An operator needs it.")
    hard = getattr(own.module, "HARD", {})
    if not isinstance(hard, dict) or not all(_is_name(n) and n != "timed" for n in hard):
        raise node.error(
            f"HARD in {file.name} must map identifiers, but not 'timed', to functions."
        )
    return own
