"""The rows that an operator's file declares independent, with `INDEPENDENT_ROWS`."""

from collections.abc import Sequence
from dataclasses import replace

from kernelstudy.base.errors import suggest
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem
from kernelstudy.problems.behaviour import dependent_result
from kernelstudy.problems.files.reference import FileOracle
from kernelstudy.problems.files.user_file import UserFile

KEY = "INDEPENDENT_ROWS"


def with_rows(file: UserFile, problem: Problem) -> Problem:
    """Split the problem into rows, along the first axis of the listed inputs and all results.

    Inputs that are not listed become `shared`: every row reads them whole.
    """
    split, names = file.get(KEY), [x.name for x in problem.forward_inputs]
    if split is None:
        return problem
    if not isinstance(split, list | tuple) or not split:
        raise file.error(KEY, f"{KEY} must list the inputs that have rows, such as {names[:1]}.")
    for name in split:
        if name not in names:
            raise file.error(KEY, f"no input is named {name!r}. {suggest(str(name), names)}")
    inputs = tuple(
        replace(x, shared=x.gradient_of is None and x.name not in split) for x in problem.inputs
    )
    if problem.accepts or any(inputs[index].shared for index in problem.differentiated):
        # Do not split: the file's `accept` needs whole results, and a weight's gradient sums rows.
        return problem
    first = inputs[names.index(split[0])]
    for operand in (*inputs, *problem.outputs):
        if operand.shared and operand.role == "mutated":
            raise file.error(KEY, f"{operand.name} is mutated, so {KEY} must list it.")
        if not operand.shared and (
            not operand.size or operand.shape[:1] != (first.shape or [0])[:1]
        ):
            raise file.error(
                KEY,
                f"{operand.name} has the shape {operand.shape}, and {first.name} {first.shape}. "
                "The listed inputs and all outputs must have their rows along the first axis.",
            )
    return replace(problem, inputs=inputs, rows=first.shape[0])


def require_independence(oracle: FileOracle, few: Problem, inputs: Sequence[Array]) -> None:
    if result := dependent_result(oracle.exact, few, inputs):
        raise oracle.file.error(
            KEY, f"a row of {result.name} depends on other rows, or on its own place. Remove {KEY}."
        )
