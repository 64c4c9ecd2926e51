"""Expand a study's operators, shapes, dtypes, boundaries and thread counts into cases."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.keys import BOUNDARIES
from kernelstudy.model.problem import MAX_ELEMENTS, PASSES, Pass, Problem, Shape
from kernelstudy.model.study import MAX_CASES, Case, case_of, shape_text
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.operator import Operator
from kernelstudy.study.parsing.fields import by_operator, thread_count
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.scalars import read_scalars
from kernelstudy.study.parsing.shapes import read_shapes
from kernelstudy.study.parsing.workloads import Line, read_workloads
from kernelstudy.study.parsing.yaml_nodes import Node

_DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class _Size:
    """One shape of one operator, with the YAML node that asks for it."""

    node: Node
    shape: Shape
    control: bool = False
    line: Line | None = None


def passes_of(fields: dict[str, Node], ops: Operators, name: str) -> list[Pass]:
    """The passes that the study lists for the operator `name`. The default is forward alone."""
    given = by_operator(fields["passes"], ops).get(name) if "passes" in fields else None
    nodes = given.some("`passes`") if given else []
    return [cast(Pass, n.choice("pass", PASSES)) for n in nodes] or ["forward"]


def expand(
    fields: dict[str, Node], ops: Operators, boundary: str, device: str, variants: int | None
) -> tuple[Case, ...]:
    """Build all cases. `boundary` is the default for the study's `boundaries`.

    Each case must fit in memory together with the results of `variants` variants. If `variants` is
    None, that is not checked.
    """

    def listed(key: str) -> list[Node]:
        return fields[key].some(f"`{key}`") if key in fields else []

    dtypes = {name: _dtypes(listed("dtypes"), op) for name, op in ops.items()}
    passes = {name: passes_of(fields, ops, name) for name in ops}
    boundaries = [n.choice("boundary", BOUNDARIES) for n in listed("boundaries")] or [boundary]
    threads = [thread_count(n) for n in listed("threads")] or [1]
    settings = {
        name: dict.fromkeys(itertools.product(dtypes[name], passes[name], boundaries, threads))
        for name in ops
    }
    # Count all cases before building any, since building may call an operator's own code.
    written: dict[tuple[str, Shape, int], _Size] = {}
    first: dict[str, Shape] = {}
    count = 0
    for name, op in ops.items():
        for size in _sizes(fields, ops, op):
            first.setdefault(name, size.shape)
            key = name, size.shape, size.line.repeat if size.line else 1
            count += 0 if key in written else len(settings[name])
            written[key] = size
            if count > MAX_CASES:
                raise size.node.error(f"a study has at most {MAX_CASES} cases. Split it.")
    if "scalars" in fields:
        with _about(fields["scalars"], "`scalars`"):
            ops = read_scalars(fields["scalars"], ops, first)
    cases: dict[str, Case] = {}
    for (name, *_), size in written.items():
        problems: dict[tuple[str, Pass], Problem] = {}
        for dtype, pass_, where, count in settings[name]:
            if (dtype, pass_) not in problems:
                op = replace(ops[name], pass_=pass_)
                # For a CUDA study on a machine without a GPU, skip the memory check. The study will
                # run on a cluster, or at smaller sizes in Triton's interpreter.
                counted = None if device == "cuda" and op.device == "cpu" else variants
                problems[dtype, pass_] = _problem(size, op, dtype, counted)
            case = case_of(problems[dtype, pass_], where, count, size.control)
            cases[case.id] = case
    return tuple(cases.values())


def with_shares(cases: tuple[Case, ...], node: Node, ops: Operators) -> tuple[Case, ...]:
    """Read `step_shares`: each operator's share of a model step's time.

    Only an operator's first case gets the share, so that it is not counted twice.
    """
    node.pairs("`step_shares` (operator: share)")
    shares = {op: given.number("a share", 0, 1) for op, given in by_operator(node, ops).items()}
    if (total := sum(shares.values())) > 1 + 1e-9:
        raise node.error(f"the shares add up to {total:g}. Make their sum at most 1.")
    return tuple(replace(case, share=shares.pop(case.op, 0.0)) for case in cases)


def _dtypes(nodes: list[Node], op: Operator) -> list[str]:
    dtypes = [node.choice("dtype", DTYPES, _DTYPE_ALIASES) for node in nodes]
    if op.own_dtype and set(dtypes) - {op.own_dtype}:
        raise nodes[0].error(
            f"the problem {op.name} fixes its own dtypes, mainly {op.own_dtype}. Give no other."
        )
    return dtypes or [op.own_dtype or DTYPES[0]]


def _sizes(fields: dict[str, Node], ops: Operators, op: Operator) -> Iterator[_Size]:
    shapes, workloads, controls = (
        by_operator(fields[key], ops).get(op.name) if key in fields else None
        for key in ("shapes", "workloads", "controls")
    )
    if not shapes and not workloads:
        place = fields.get("set", fields["ops"])
        with _about(place, Path(op.file).name):
            own = op.own_shapes()
        if not own:
            instead = (
                f"`workloads`, or `set` for {', '.join(op.dims)}" if op.has_workloads else "some"
            )
            raise fields.get("shapes", place).error(
                f"`shapes` has none for '{op.name}'. Add {instead}."
            )
        yield from (_Size(place, shape) for shape in own)
    for node in shapes.some("`shapes`") if shapes else ():
        yield from (_Size(node, shape) for shape in read_shapes(node, op))
    for line in read_workloads(workloads, op) if workloads else ():
        yield _Size(line.node, line.dims, line=line)
    for node in controls.items() if controls else ():
        yield from (_Size(node, shape, control=True) for shape in read_shapes(node, op))


def _problem(size: _Size, op: Operator, dtype: str, variants: int | None) -> Problem:
    if size.line:
        op = replace(op, scalars=size.line.scalars | {**op.scalars})
    with _about(size.node, f"{Path(op.file).name or op.name} at {shape_text(size.shape)}"):
        problem = op.problem(size.shape, dtype)
        problem = size.line.applied(problem) if size.line else problem
        _check_memory(size.node, op, problem, variants)
        if op.own_cases and op.own_cases.tried:
            return op.own_cases.tried(problem, Inputs(problem, operator=op).arrays("shapes"))
        return problem


@contextmanager
def _about(node: Node, what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise node.error(f"{what}: {error}.") from None


def _check_memory(node: Node, op: Operator, problem: Problem, variants: int | None) -> None:
    if sum(operand.size for operand in (*problem.inputs, *problem.outputs)) > MAX_ELEMENTS:
        text = shape_text(problem.dims)
        raise node.error(f"'{text}' cannot fit in memory: over 2^40 elements. Use a smaller shape.")
    if variants is not None:
        op.require_room(problem, variants)
