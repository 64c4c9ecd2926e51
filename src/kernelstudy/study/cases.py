"""Expand a study's operators, shapes, dtypes, boundaries and thread counts into cases."""

import itertools
import math
import re
from functools import cache

import psutil

from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.study import Case, case_id, shape_text
from kernelstudy.operators.definition import Operator, Shape
from kernelstudy.study.fields import by_operator, thread_count
from kernelstudy.study.nodes import Node
from kernelstudy.study.own_operator import Operators, OwnOperator

MAX_CASES, MAX_ELEMENTS = 10_000, 1 << 40
_DTYPE_ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}
_BOUNDARY_ALIASES = {"end-to-end": "e2e"}


def expand(
    fields: dict[str, Node], ops: Operators, boundary: str, host_outputs: int | None
) -> tuple[Case, ...]:
    """`boundary` is the default. `host_outputs` counts the outputs that host memory must hold."""

    def listed(key: str) -> list[Node]:
        return fields[key].some(f"`{key}`") if key in fields else []

    dtypes = [n.choice("dtype", DTYPES, _DTYPE_ALIASES) for n in listed("dtypes")] or ["float32"]
    boundaries = [
        n.choice("boundary", ("native", "e2e"), _BOUNDARY_ALIASES) for n in listed("boundaries")
    ] or [boundary]
    threads = [thread_count(n) for n in listed("threads")] or [1]
    settings = dict.fromkeys(itertools.product(dtypes, boundaries, threads))
    shapes = by_operator(fields["shapes"], ops)
    controls = by_operator(fields["controls"], ops) if "controls" in fields else {}
    cases: dict[str, Case] = {}
    for name, op in ops.items():
        if name not in shapes:
            raise fields["shapes"].error(f"`shapes` has none for '{name}'. Add some.")
        signature_at = cache(op.signature) if isinstance(op, OwnOperator) else None
        nodes = [(node, False) for node in shapes[name].some("`shapes`")]
        nodes += [(node, True) for node in (controls[name].items() if name in controls else ())]
        for node, control in nodes:
            shape = read_shape(node, op)
            for dtype, where, count in settings:
                label = case_id(name, shape, dtype, where, count)
                signature = signature_at(shape, dtype) if signature_at else None
                case = Case(label, name, shape, dtype, where, count, control, signature)
                _check_memory(node, case, host_outputs)
                cases[label] = case
            if len(cases) > MAX_CASES:
                raise node.error(f"a study has at most {MAX_CASES} cases. Split it.")
    return tuple(cases.values())


def read_shape(node: Node, op: Operator | OwnOperator) -> Shape:
    text = "x".join(part.text("a shape") for part in node.some("a shape"))
    parts = [part.strip().replace("_", "") for part in re.split("[xX×*]", text)]
    written = "x".join(op.dims)
    if not all(re.fullmatch("[0-9]{1,18}", part) for part in parts):
        raise node.error(
            f"'{text[:80]}' is not a shape. Write {written}, in positive whole numbers."
        )
    shape = tuple(map(int, parts))
    if len(shape) == 1 and len(op.dims) == 2:
        shape = (1, *shape)
    if len(shape) != len(op.dims):
        raise node.error(f"'{text[:80]}' is not a shape of {op.name}. Write {written}.")
    if 0 in shape:
        raise node.error(f"the shape '{text}' has a size of zero. Every size must be at least 1.")
    try:
        return shape if isinstance(op, OwnOperator) else op.fit(shape)
    except ValueError as error:
        raise node.error(f"'{text}' is not a shape of {op.name} ({written}): {error}.") from None


def _check_memory(node: Node, case: Case, outputs: int | None) -> None:
    op, shape, dtype = case.operator, case.shape, case.dtype
    if sum(op.elements_read(shape)) + math.prod(op.output_shape(shape)) > MAX_ELEMENTS:
        text = shape_text(shape)
        raise node.error(f"'{text}' cannot fit in memory: over 2^40 elements. Use a smaller shape.")
    if outputs is None:
        return
    # Checks hold two sets of buffers, each with a copy of its inputs, and every variant's output.
    inputs = sum(map(math.prod, op.input_shapes(shape)))
    elements = 4 * inputs + (outputs + 2) * math.prod(op.output_shape(shape))
    need = elements * DTYPES[dtype].itemsize + 64 * op.row_width(shape)  # and a row of the oracle
    if need > _MEMORY_BYTES:
        raise node.error(
            f"{op.name} at {shape_text(shape)} needs about {need / 2**30:.0f} GiB of memory, and "
            f"this machine has {_MEMORY_BYTES / 2**30:.0f}. Use a smaller shape."
        )


_MEMORY_BYTES = psutil.virtual_memory().total
