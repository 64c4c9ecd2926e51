"""Shrink a study's cases for the slow interpreter or simulator that stands in for a missing GPU."""

from dataclasses import replace

from kernelstudy import problems
from kernelstudy.model.problem import Problem
from kernelstudy.model.study import Study, case_of

_ROWS = 4


def shrunk(study: Study) -> Study:
    cases = (case_of(_smaller(c.problem), "e2e", c.threads, c.control) for c in study.cases)
    return replace(study, cases=tuple({case.id: case for case in cases}.values()))


def _smaller(problem: Problem) -> Problem:
    """The problem cut to 4 rows, or unchanged if its operator does not say how to cut it."""
    operator = problems.without_file(problem)
    if not operator or not operator.resize or any(x.source.file for x in problem.inputs):
        return problem
    dims = operator.resize(problem.dims, min(_ROWS, problem.dims[0]))
    return operator.problem(dims, problem.dtype)
