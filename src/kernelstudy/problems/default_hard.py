"""The hard inputs of an operator whose file declares none.

Each class edits one input, as hard as the operator's own function can bear. A class that it cannot
bear at all is left out of that case.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, narrowed, widened
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.hard_rows import windows
from kernelstudy.oracle.inputs import seeded_inputs
from kernelstudy.oracle.measured.rounding import is_whole, overflows, underflow
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import HardClass, LeftOut, Rows
from kernelstudy.problems.files.reference import FileOracle, call_of

Edit: TypeAlias = Callable[[Array], Array]

MOST_ELEMENTS = 1 << 22  # in and out: each class costs a measurement of the whole case
_LOOSEST = 1 / 8  # a bound over its value, beyond which a class shows little
_FAINTEST = 1 / 16  # a class's results over the timed ones


def _spiked(height: float, x: Array) -> Array:
    """One large value in each row: last, first, and then anywhere."""
    rows = x.reshape(-1, x.shape[-1] if x.ndim else 1).copy()
    index, width = np.arange(len(rows)), rows.shape[1]
    anywhere = index * 7919 + draw(width, "spike")
    rows[index, np.where(index % 4 < 2, index % 4 - 1, anywhere) % width] = height
    return rows.reshape(x.shape)


def _partly_tiny(x: Array) -> Array:
    return np.where(np.arange(x.size).reshape(x.shape) % 3, x, x * 2e-3)


# Each class from its hardest form down. 1e5 overflows float16, 300 its square, and 100 any exp.
_CLASSES: Mapping[str, Sequence[Edit]] = {
    "large": [partial(np.multiply, factor) for factor in (300, 30, 4)],
    "tiny": [partial(np.multiply, 2e-3), _partly_tiny],
    "offset": [partial(np.add, offset) for offset in (1000, 100, 8)],
    "negative": [partial(np.add, offset) for offset in (-1000, -100, -8)],
    "zero": [np.zeros_like],
    "spiked": [partial(_spiked, height) for height in (1e5, 100, 12)],
}


def has_room_for_hard_inputs(problem: Problem) -> bool:
    return all(_is_small(problem.cut(len(rows))) for rows in windows(problem, 1))


def _is_small(problem: Problem) -> bool:
    return sum(operand.size for operand in (*problem.inputs, *problem.outputs)) <= MOST_ELEMENTS


@dataclass(frozen=True)
class DefaultHard:
    oracle: FileOracle
    free_input: Callable[[Problem], int | None]
    generate: Callable[[Problem, Sequence[Array], int], Sequence[Array]]

    def classes(self) -> tuple[HardClass, ...]:
        return tuple(HardClass(name, 1, partial(self._edit, name)) for name in _CLASSES)

    def _edit(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        problem, place = rows.problem.cut(len(rows.index)), self.free_input(rows.problem)
        if place is None or not _is_small(problem):
            raise LeftOut
        normal = seeded_inputs(problem, name)
        timed = self.oracle.evaluate(problem, call_of(problem, rows.inputs))
        for edit in _CLASSES[name]:
            edited, dtype = np.asarray(edit(normal[place])), problem.inputs[place].dtype
            if overflows(edited, dtype):
                continue
            edited = widened(narrowed(edited, dtype))
            if edited.any() and is_whole(edited):  # the offset has swallowed the values
                continue
            try:
                made = self.generate(problem, [*normal[:place], edited, *normal[place + 1 :]], 0)
                inputs = [
                    old if operand.source.kind == "file" else new
                    for operand, old, new in zip(problem.inputs, rows.inputs, made, strict=True)
                ]
                if not self._borne(problem, inputs, timed):
                    continue
            except InputError:  # the file's functions were not written for such values
                continue
            for target, array in zip(rows.inputs, inputs, strict=True):
                target[...] = array.reshape(target.shape)
            return
        raise LeftOut

    def _borne(self, problem: Problem, inputs: Sequence[Array], timed: Sequence[Array]) -> bool:
        call = call_of(problem, inputs)
        found = self.oracle.measure(problem, call)
        # Kernels take tanh or softplus as a difference from one, and so lose such results.
        if all(
            0 < _size(o.exact) < _FAINTEST * _size(t) for o, t in zip(found, timed, strict=True)
        ):
            return False
        # A bound that the file states was meant for ordinary values, and may be too tight here.
        pairs = zip(found, self.oracle.bounds(problem, call, found), strict=True)
        return all(_copes(output) and (output.bound <= 2 * bound).all() for output, bound in pairs)


def _copes(output: Measured) -> bool:
    """Whether the function itself gets this well enough to ask it of a kernel."""
    # An infinity may stand for a mask, but a NaN is a failure.
    if output.lost or np.isnan(output.exact).any() or overflows(output.exact, output.dtype):
        return False
    bounds = np.where(output.bound > 2 * underflow(output.dtype), output.bound, 0)
    return _size(bounds) <= _LOOSEST * _size(output.exact)


def _size(values: Array) -> float:
    wide = values.astype(np.float64)
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(wide[np.isfinite(wide)]))
