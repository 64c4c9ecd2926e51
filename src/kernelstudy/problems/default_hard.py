"""The hard inputs of an operator whose file declares none.

Each class edits one input, as hard as the operator's own function can bear. A class that it cannot
bear at all is left out of that case.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add, mul
from typing import TypeAlias

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.method import seeded
from kernelstudy.method.seeded import PERIOD, draw
from kernelstudy.model.arrays import (
    beside,
    copied,
    counting,
    finite_part,
    flat,
    namespace,
    pieces,
    sum_of_squares,
    tiled,
    where,
)
from kernelstudy.model.dtypes import Array, stored_as
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.inputs import seeded_input
from kernelstudy.oracle.measured.rounding import is_whole, overflows, underflow
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import HardClass, LeftOut, Rows, Seeded
from kernelstudy.problems.files.reference import FileOracle, call_of

Edit: TypeAlias = Callable[[Array], Array]

_LOOSEST = 1 / 8  # a bound over its value, beyond which a class shows little
_FAINTEST = 1 / 16  # a class's results over the timed ones


def _spiked(height: float, x: Array) -> Array:
    """One large value in each row: last, first, and then anywhere."""
    rows = copied(x).reshape(-1, x.shape[-1] if x.ndim else 1)
    index, width = counting(x, 0, len(rows)), rows.shape[1]
    anywhere = index * 7919 + draw(width, "spike")
    rows[index, where(index % 4 < 2, index % 4 - 1, anywhere) % width] = height
    return rows.reshape(x.shape)


def _partly_tiny(x: Array) -> Array:
    values = flat(copied(x))
    values[::3] *= 2e-3
    return values.reshape(x.shape)


# Each class from its hardest form down. 1e5 overflows float16, 300 its square, and 100 any exp.
_CLASSES: Mapping[str, Sequence[Edit]] = {
    "large": [partial(mul, factor) for factor in (300, 30, 4)],
    "tiny": [partial(mul, 2e-3), _partly_tiny],
    "offset": [partial(add, offset) for offset in (1000, 100, 8)],
    "negative": [partial(add, offset) for offset in (-1000, -100, -8)],
    "zero": [lambda x: namespace(x).zeros_like(x)],
    "spiked": [partial(_spiked, height) for height in (1e5, 100, 12)],
}


@dataclass(frozen=True)
class DefaultHard:
    oracle: FileOracle
    free_input: Callable[[Problem], int | None]
    # As `Operator.generate`, so that hard values get the structure that the timed ones have.
    generate: Callable[[Problem, Seeded, int], Mapping[int, Array]]

    def classes(self) -> tuple[HardClass, ...]:
        return tuple(HardClass(name, 1, partial(self._edit, name)) for name in _CLASSES)

    def _edit(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        problem, place = rows.problem.cut(len(rows.index)), self.free_input(rows.problem)
        if place is None:
            raise LeftOut
        timed = self.oracle.runnable(problem, rows.inputs)
        timed_sizes = list(map(_size, self.oracle.evaluate(problem, call_of(problem, timed))))
        for edit in _CLASSES[name]:
            try:
                inputs = self._with_edit(problem, timed, place, edit, name)
                if inputs and self._borne(problem, inputs, timed_sizes):
                    return rows.overwrite(inputs)
            except InputError:  # the file's functions were not written for such values
                continue
        raise LeftOut

    def _with_edit(
        self, problem: Problem, timed: Sequence[Array], place: int, edit: Edit, key: str
    ) -> list[Array]:
        """All inputs, with an edit of normal values at `place`. Empty if its dtype loses them."""
        operand = problem.inputs[place]
        period = beside(timed[place], seeded.values("float32", operand.whole[:PERIOD], key, place))
        edited = beside(period, edit(tiled(period, operand.size).reshape(operand.shape)))
        if overflows(edited, operand.dtype):
            return []
        edited = stored_as(edited, operand.dtype)
        if _size(edited) and is_whole(edited):  # the offset has swallowed the values
            return []
        inputs = dict(enumerate(timed)) | {place: edited}

        def seeded_or_edited(at: int) -> Array:
            return edited if at == place else seeded_input(problem, key, at)

        if any(x.source.kind == "operator" for x in problem.inputs):
            for at, made in self.generate(problem, seeded_or_edited, 0).items():
                if problem.inputs[at].source.kind != "file":
                    inputs[at] = beside(edited, stored_as(made, problem.inputs[at].dtype))
        return list(inputs.values())

    def _borne(self, problem: Problem, inputs: Sequence[Array], timed: Sequence[float]) -> bool:
        call = call_of(problem, inputs)
        found = self.oracle.measure(problem, call)
        # Kernels take tanh or softplus as a difference from one, and so lose such results.
        if all(0 < _size(o.exact) < _FAINTEST * t for o, t in zip(found, timed, strict=True)):
            return False
        # A bound that the file states was meant for ordinary values, and may be too tight here.
        pairs = zip(found, self.oracle.bounds(problem, call, found), strict=True)
        return all(_copes(output) and (output.bound <= 2 * bound).all() for output, bound in pairs)


def _copes(output: Measured) -> bool:
    """Whether the function itself gets this well enough to ask it of a kernel."""
    # An infinity may stand for a mask, but a NaN is a failure.
    exact, bound, xp = flat(output.exact), flat(output.bound), namespace(output.exact)
    if output.lost or xp.isnan(exact).any() or overflows(exact, output.dtype):
        return False
    return _size(where(bound > 2 * underflow(output.dtype), bound, 0.0)) <= _LOOSEST * _size(exact)


def _size(values: Array) -> float:
    """The norm of its finite values."""
    values = flat(values)
    with np.errstate(over="ignore"):
        return math.sqrt(sum(sum_of_squares(finite_part(values[at])) for at in pieces(values)))
