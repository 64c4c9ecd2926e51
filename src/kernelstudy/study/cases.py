"""Expand a study's operators, shapes, dtypes, boundaries and thread counts into cases."""

import itertools
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.keys import BOUNDARIES
from kernelstudy.model.problem import MAX_ELEMENTS, PASSES, Pass, Problem, Shape
from kernelstudy.model.study import MAX_CASES, Case, case_of, shape_text
from kernelstudy.operators.definition import Operator
from kernelstudy.study.fields import by_operator, thread_count
from kernelstudy.study.nodes import Node
from kernelstudy.study.own_operator import Operators
from kernelstudy.study.scalars import read_scalars
from kernelstudy.study.shapes import read_shapes

_DTYPE_ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}
_BOUNDARY_ALIASES = {"end-to-end": "e2e"}
_PASS_ALIASES = {"fwd": "forward", "bwd": "backward", "full": "both"}


def passes_of(fields: dict[str, Node]) -> list[Pass]:
    nodes = fields["passes"].some("`passes`") if "passes" in fields else []
    return [cast(Pass, n.choice("pass", PASSES, _PASS_ALIASES)) for n in nodes] or ["forward"]


def expand(
    fields: dict[str, Node], ops: Operators, boundary: str, host_outputs: int | None
) -> tuple[Case, ...]:
    """`boundary` is the default. `host_outputs` counts the outputs that host memory must hold."""

    def listed(key: str) -> list[Node]:
        return fields[key].some(f"`{key}`") if key in fields else []

    dtypes = [n.choice("dtype", DTYPES, _DTYPE_ALIASES) for n in listed("dtypes")] or ["float32"]
    boundaries = [
        n.choice("boundary", BOUNDARIES, _BOUNDARY_ALIASES) for n in listed("boundaries")
    ] or [boundary]
    threads = [thread_count(n) for n in listed("threads")] or [1]
    passes = passes_of(fields)
    settings = dict.fromkeys(itertools.product(dtypes, passes, boundaries, threads))
    shapes = by_operator(fields["shapes"], ops)
    controls = by_operator(fields["controls"], ops) if "controls" in fields else {}
    for name in ops:
        if name not in shapes:
            raise fields["shapes"].error(f"`shapes` has none for '{name}'. Add some.")
    if "scalars" in fields:
        first = {name: read_shapes(shapes[name].some("`shapes`")[0], ops[name])[0] for name in ops}
        ops = read_scalars(fields["scalars"], ops, first)
    # All are counted before any is built, which may call an operator's own code.
    written: dict[tuple[str, Shape], tuple[Node, bool]] = {}
    for name, op in ops.items():
        nodes = [(node, False) for node in shapes[name].some("`shapes`")]
        nodes += [(node, True) for node in (controls[name].items() if name in controls else ())]
        for node, control in nodes:
            written |= {(name, shape): (node, control) for shape in read_shapes(node, op)}
            if len(written) * len(settings) > MAX_CASES:
                raise node.error(f"a study has at most {MAX_CASES} cases. Split it.")
    cases: dict[str, Case] = {}
    for (name, shape), (node, control) in written.items():
        problems = {
            (dtype, pass_): _problem(node, replace(ops[name], pass_=pass_), shape, dtype)
            for dtype, pass_ in itertools.product(dtypes, passes)
        }
        for dtype, pass_, where, count in settings:
            case = case_of(problems[dtype, pass_], where, count, control)
            _check_memory(node, case.problem, host_outputs)
            cases[case.id] = case
    return tuple(cases.values())


def _problem(node: Node, op: Operator, shape: Shape, dtype: str) -> Problem:
    try:
        return op.problem(shape, dtype)
    except ValueError as error:
        raise node.error(
            f"{Path(op.file).name or op.name} at {shape_text(shape)}: {error}."
        ) from None


def _check_memory(node: Node, problem: Problem, variants: int | None) -> None:
    text = shape_text(problem.dims)
    if sum(operand.size for operand in (*problem.inputs, *problem.outputs)) > MAX_ELEMENTS:
        raise node.error(f"'{text}' cannot fit in memory: over 2^40 elements. Use a smaller shape.")
    if variants is None:
        return
    # Checks hold the buffers with a copy of their inputs, new inputs, every variant's results,
    # and a row of the oracle, which takes more where its bound is measured.
    need_bytes = 4 * sum(operand.size_bytes for operand in problem.inputs)
    need_bytes += (variants + 2) * sum(result.size_bytes for result in problem.results)
    passes = 1 if problem.pass_ == "forward" else 2
    need_bytes += passes * (144 if problem.file else 64) * problem.row_width
    if any(operand.source.kind == "operator" for operand in problem.inputs):
        need_bytes += 48 * sum(operand.size for operand in problem.inputs)  # made whole, in float64
    if need_bytes > (memory_bytes := _memory_bytes()):
        whole = problem.file and problem.rows == 1
        raise node.error(
            f"{problem.operator} at {text} needs about {need_bytes / 2**30:.1f} GiB of memory, and "
            f"this machine has {memory_bytes / 2**30:.1f}. Use a smaller shape"
            + (", or list INDEPENDENT_ROWS in the operator's file." if whole else ".")
        )


_memory_bytes = cache(usable_memory_bytes)
