"""How the shipped operators split into independent rows, and how their shapes are shrunk."""

from kernelstudy.model.problem import Problem, Shape

_ELEMENTS = 1 << 14


def along_the_last_axis(problem: Problem) -> int:
    first = problem.inputs[0]
    return first.size // first.shape[-1]


def each_element(problem: Problem) -> int:
    return problem.inputs[0].size


def cut(size: int, limit: int) -> int:
    """Reduce `size` to below 2 * limit. It keeps size % limit, and so any partial last block."""
    return min(size, limit + size % limit)


def with_rows(shape: Shape, rows: int) -> Shape:
    return rows, shape[1]


def with_few_elements(shape: Shape, rows: int) -> Shape:
    return rows, cut(shape[1], _ELEMENTS)
