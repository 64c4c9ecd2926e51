"""Read a study's `inputs`: files that take the place of seeded values."""

import math
import re
from dataclasses import replace

import numpy as np

from kernelstudy import problems
from kernelstudy.model.dtypes import Array, is_float, narrowed, widened
from kernelstudy.model.problem import Operand, Problem, Source
from kernelstudy.model.study import Case, shape_text
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.input_files import read_stored
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.shipped.domain import outside_domain
from kernelstudy.study.parsing.fields import existing_file
from kernelstudy.study.parsing.yaml_nodes import Node

_FILE = re.compile(r"(.+\.npy)|(.+\.safetensors)(?::(.+))?")
_HARMLESS = 32  # every shipped operator accepts floats with |x| <= 32


def with_input_files(cases: tuple[Case, ...], node: Node) -> tuple[Case, ...]:
    """Give each file's values to every operator that has an input of that name."""
    names = dict.fromkeys(operand.name for case in cases for operand in case.problem.inputs)
    problems = {case.problem: case.problem for case in cases}
    doubtful = []
    for name, entry in node.fields("`inputs`", names).items():
        source, values = _read(name, entry)
        problems = {old: _with(new, name, source, values, entry) for old, new in problems.items()}
        if not is_float(values.dtype.name) or not (np.abs(values) <= _HARMLESS).all():
            doubtful.append((name, entry))
    for problem in problems.values():
        used = [(n, entry) for n, entry in doubtful if any(x.name == n for x in problem.inputs)]
        if used and (cause := _outside_domain(problem)):
            raise used[0][1].error(
                f"with these values of {' and '.join(name for name, _ in used)}, every kernel of "
                f"{problem.operator} would fail in {problem.dtype}: {cause}. Change the file."
            )
    return tuple(replace(case, problem=problems[case.problem]) for case in cases)


def _read(name: str, entry: Node) -> tuple[Source, Array]:
    match = _FILE.fullmatch(entry.text(f"the input '{name}'"))
    if not match:
        raise entry.error(
            f"'{entry.value}' is not an input file. Write x.npy, or file.safetensors:name."
        )
    file, tensor = existing_file(entry, match[1] or match[2]), match[3] or ""
    try:
        return Source("file", file=str(file), tensor=tensor), read_stored(file, tensor)
    except ValueError as error:
        raise entry.error(f"{file.name} cannot be read: {error}.") from None


def _with(problem: Problem, name: str, source: Source, values: Array, entry: Node) -> Problem:
    operand = next((x for x in problem.inputs if x.name == name), None)
    if operand is None:
        return problem
    if (values.size, values.shape[-1:]) != (math.prod(operand.shape), operand.shape[-1:]):
        raise entry.error(
            f"this is {shape_text(values.shape)}, and {problem.operator} at "
            f"{shape_text(problem.dims)} needs {name} of {shape_text(operand.shape)}. "
            "Change the file, or `shapes`."
        )
    _require_fit(operand, values, entry)
    return problem.with_sources({name: source})


def _require_fit(operand: Operand, values: Array, entry: Node) -> None:
    """Refuse values that the input's dtype cannot hold. A float may be rounded, an integer not."""
    stored = widened(narrowed(values, operand.dtype))
    if is_float(operand.dtype) and is_float(values.dtype.name):
        lost = (np.isfinite(values) & ~np.isfinite(stored)) | (np.isnan(stored) > np.isnan(values))
    else:
        lost = stored != values
    if lost.any():
        at = int(lost.argmax())
        raise entry.error(
            f"{operand.name}{list(operand.index(at))} is {values.reshape(-1)[at]}, which "
            f"{operand.dtype} cannot hold. Change the file, or the dtype."
        )


def _outside_domain(problem: Problem) -> str:
    """Why the inputs are outside a shipped operator's domain, or "" if they are not.

    A user's operator has no stated domain, so a variant must match its NaNs and infinities.
    """
    if not (operator := problems.without_file(problem)):
        return ""
    forward = replace(operator, pass_="forward").problem(problem.dims, problem.dtype)
    problem = problems.with_inputs(forward, {x.name: x for x in problem.inputs})
    oracle = Oracle(operator, problem, Inputs(problem, operator=operator).reader("domain"))
    causes = (outside_domain(operator, oracle.rows(rows)) for rows in oracle.chunks())
    return next(filter(None, causes), "")
