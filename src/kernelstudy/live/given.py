"""The problem that a call of `bench` states, with its inputs and its oracle."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelstudy.live.variation import Variation
from kernelstudy.live.yardstick import Yardstick
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Operand, Problem, Read, Source
from kernelstudy.operators.definition import Bounded, Operator, Rows
from kernelstudy.operators.inputs import Inputs
from kernelstudy.operators.measured.spread import Measured
from kernelstudy.operators.oracle import Oracle
from kernelstudy.operators.tensors import Tensor, output_operands

OPERATOR, REFERENCE_FILE = "bench", "operators/bench/reference.txt"


def problem_of(yardstick: Yardstick, variation: Variation) -> Problem:
    arguments = yardstick.arguments
    inputs = tuple(
        Operand(
            name,
            array.shape,
            array.dtype.name,
            "mutated" if index in yardstick.mutated else "input",
            Source("operator"),
            shared=variation.independent and index not in variation.moved,
        )
        for index, (name, array) in enumerate(zip(arguments.names, arguments.values, strict=True))
    )
    results = [Tensor(r.shape, d) for r, d in zip(yardstick.results, yardstick.dtypes, strict=True)]
    outputs = output_operands(results[: len(results) - len(yardstick.mutated)], arguments.dtype)
    return Problem(
        OPERATOR,
        next((x.shape for x in inputs if x.size and x.shape), (1,)),
        arguments.dtype,
        inputs,
        tuple(outputs),
        rows=variation.rows if variation.independent else 1,
        moved_bytes=sum(array.nbytes for array in (*arguments.values, *yardstick.results)),
        file=REFERENCE_FILE,
    )


@dataclass(frozen=True)
class _Rotated:
    """Reads the arguments, with their rows moved up by `shift`."""

    values: Sequence[Array]
    variation: Variation
    shift: int

    def __call__(self, index: int, span: range) -> Array:
        flat = self.values[index].reshape(-1)
        rows = self.shift if index in self.variation.moved else 0
        return _around(flat, span, rows * (flat.size // self.variation.rows))


def _around(flat: Array, span: range, shift: int) -> Array:
    start = (span.start + shift) % max(1, flat.size)
    part = flat[start : start + len(span)]
    return part if len(part) == len(span) else np.concatenate([part, flat[: len(span) - len(part)]])


class GivenInputs(Inputs):
    """The caller's own values, but for the probes."""

    def __init__(self, problem: Problem, values: Sequence[Array], variation: Variation) -> None:
        super().__init__(problem)
        self._values, self._variation = values, variation

    @property
    def are_dear(self) -> bool:
        return self.problem.rows == 1

    def reader(self, key: object) -> Read:
        return _Rotated(self._values, self._variation, 0)

    def probe_reader(self, key: object) -> Read:
        return _Rotated(self._values, self._variation, self._variation.shift(key))


@dataclass(frozen=True)
class _RotatedRows(Rows):
    shift: int  # which says what the inputs are


class GivenOracle(Oracle):
    def rows(self, index: range, read: Read | None = None) -> Rows:
        read = read or self.read
        assert isinstance(read, _Rotated)
        return _RotatedRows(self.problem, index, (), read.shift)


@dataclass(frozen=True)
class Expectations:
    yardstick: Yardstick
    variation: Variation
    by_shift: dict[int, list[Measured]] = field(repr=False)

    def operator(self) -> Operator:
        return Operator(OPERATOR, dict, self._reference, evaluate=self._evaluate)

    def _evaluate(self, rows: Rows) -> list[Array]:
        return self.yardstick.run(self.yardstick.arguments.values)

    def _reference(self, rows: Rows) -> list[Bounded]:
        assert isinstance(rows, _RotatedRows)
        problem, variation = rows.problem, self.variation
        measured_at, moved = (0, rows.shift) if variation.independent else (rows.shift, 0)
        if measured_at not in self.by_shift:
            order = variation.rotation(measured_at)
            values = variation.reordered(self.yardstick.arguments.values, order)
            self.by_shift[measured_at] = self.yardstick.measure(values)
        found = []
        for result, output in zip(problem.results, self.by_shift[measured_at], strict=True):
            span, shift = problem.span(result, rows.index), moved * (result.size // problem.rows)
            exact, bound = output.exact.reshape(-1), output.bound.reshape(-1)
            found.append((_around(exact, span, shift), _around(bound, span, shift)))
        return found
