"""The problem that a call of `bench` states, with its inputs and its oracle."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kernelstudy.base.errors import InputError
from kernelstudy.live.reference import Yardstick
from kernelstudy.model.arrays import address, size_of
from kernelstudy.model.dtypes import Array, dtype_of, widened
from kernelstudy.model.problem import Operand, Problem, Source
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import Bounded, Operator, Rows
from kernelstudy.oracle.tensors import Tensor, output_operands

OPERATOR, REFERENCE_FILE = "bench", "operators/bench/reference.txt"


def problem_of(yardstick: Yardstick) -> Problem:
    arguments = yardstick.arguments
    inputs = tuple(
        Operand(
            name,
            tuple(array.shape),
            dtype_of(array),
            "mutated" if index in yardstick.mutated else "input",
            Source("operator"),
        )
        for index, (name, array) in enumerate(zip(arguments.names, arguments.values, strict=True))
    )
    results = list(map(Tensor, yardstick.shapes, yardstick.dtypes))
    outputs = output_operands(results[: len(results) - len(yardstick.mutated)], arguments.dtype)
    changed = [inputs[index] for index in yardstick.mutated]
    return Problem(
        OPERATOR,
        next((x.shape for x in inputs if x.size and x.shape), (1,)),
        arguments.dtype,
        inputs,
        tuple(outputs),
        moved_bytes=sum(x.size_bytes for x in (*inputs, *outputs, *changed)),
        file=REFERENCE_FILE,
    )


@dataclass(frozen=True)
class Expectations:
    yardstick: Yardstick
    measured: Sequence[Measured] = field(repr=False)  # on the caller's own values

    def operator(self, vary: bool) -> Operator:
        given = dict(enumerate(self.yardstick.arguments.values))
        operator = Operator(OPERATOR, dict, self._reference, evaluate=self._evaluate)
        return replace(operator, given=given, may_rearrange=vary)

    def _evaluate(self, rows: Rows) -> list[Array]:
        return self.yardstick.run(rows.inputs)

    def _reference(self, rows: Rows) -> list[Bounded]:
        """Rearranged values need no bound of their own: they only show which results change."""
        pairs = zip(rows.inputs, self.yardstick.arguments.values, strict=True)
        if all(address(found) == address(own) or not size_of(own) for found, own in pairs):
            return [(output.exact, output.bound) for output in self.measured]
        try:
            results = zip(self._evaluate(rows), self.measured, strict=True)
            return [(widened(got).reshape(own.bound.shape), own.bound) for got, own in results]
        except Exception as error:
            raise InputError("bench: the reference refuses these values.") from error
