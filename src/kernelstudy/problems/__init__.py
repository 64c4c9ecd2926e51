"""Operators: each states a problem for any shape, and knows its exact results.

A shipped operator, a user's file and another tool's problem all become an `Operator`. Only this
module tells them apart.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.model.problem import Foreign, Operand, Problem
from kernelstudy.oracle.operator import Operator
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.problems.foreign import definitions, kernelbench, tasks
from kernelstudy.problems.shipped import OPERATORS

__all__ = ["OPERATORS", "load", "read_foreign", "restated", "with_inputs", "without_file"]


def without_file(problem: Problem) -> Operator | None:
    """The problem's shipped operator, or None if loading it would run a user's file."""
    operator = None if problem.file else OPERATORS.get(problem.operator)
    return operator and _as_chosen(operator, problem)


def load(problem: Problem, sources: Path) -> Operator:
    if shipped := without_file(problem):
        return shipped
    own = problem.foreign and replace(problem.foreign, workload="", repeat=1, packing="")
    return _as_chosen(_frozen(problem.operator, sources, problem.file, own), problem)


def read_foreign(name: str, path: Path, foreign: Foreign, root: Path | None = None) -> Operator:
    if foreign.format == "kernelbench":
        return kernelbench.read_problem(name, path, foreign, root)
    if foreign.format == "task":
        return tasks.operator_of(name, path, foreign)
    return definitions.operator_of(name, path, foreign)


def _as_chosen(operator: Operator, problem: Problem) -> Operator:
    scalars = {scalar.name: scalar.value for scalar in problem.scalars}
    operator = replace(operator, scalars=scalars, chosen=dict(problem.choices))
    return replace(operator, pass_=problem.pass_, device=problem.device)


def restated(problem: Problem, sources: Path) -> Problem:
    """Rebuild a stored problem from this release's operator, so that it has the current edge cases.

    Its tensors keep their stored dtypes and input files.
    """
    fresh = load(problem, sources).problem(problem.dims, problem.dtype)
    if [x.shape for x in fresh.inputs] != [x.shape for x in problem.inputs]:
        raise InputError(
            f"{problem.operator}: its file gives other inputs than the run has. See the changelog "
            "for what has changed, and run the study from the run's sources/."
        )
    fresh = with_inputs(fresh, {x.name: x for x in problem.inputs if x.source.kind == "file"})
    # A run of format 1 stored several outputs as one, so they all take that output's dtype.
    pairs = zip(fresh.outputs, itertools.cycle(problem.outputs), strict=False)
    outputs = tuple(replace(new, dtype=stored.dtype) for new, stored in pairs)
    more_bytes = sum(x.size_bytes for x in outputs) - sum(x.size_bytes for x in fresh.outputs)
    return replace(
        fresh,
        outputs=outputs,
        moved_bytes=fresh.moved_bytes + more_bytes,
        file=problem.file,
        foreign=problem.foreign,
    )


def with_inputs(problem: Problem, given: Mapping[str, Operand]) -> Problem:
    """Replace the source and the dtype of each input that `given` names."""
    pairs = [(x, given.get(x.name, x)) for x in problem.inputs]
    inputs = tuple(replace(x, source=new.source, dtype=new.dtype) for x, new in pairs)
    more_bytes = sum(new.size_bytes - x.size_bytes for x, new in pairs)
    return replace(problem, inputs=inputs, moved_bytes=problem.moved_bytes + more_bytes)


@lru_cache(maxsize=8)
def _frozen(name: str, sources: Path, file: str, foreign: Foreign | None) -> Operator:
    """Load a run's copy of an operator. Its relative imports stay within the copied folder."""
    path, root = sources / file, sources.joinpath(*Path(file).parts[:2])
    return read_foreign(name, path, foreign, root) if foreign else read_operator(path, root)
