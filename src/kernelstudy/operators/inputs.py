"""The values of a problem's inputs, from the source that each one names."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kernelstudy.method import seeded
from kernelstudy.model.dtypes import Array, narrowed, widened
from kernelstudy.model.problem import Operand, Problem, Read
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.stored import read_stored

_KEPT_SETS = 6


@dataclass
class Inputs:
    """A key names one set of inputs. Whole results are checked on that of the protocol's seed.

    `operator` is needed only for inputs whose source it is.
    """

    problem: Problem
    sources: Path = Path()
    operator: Operator | None = None
    _generated: dict[object, list[Array]] = field(default_factory=dict, init=False)

    @cached_property
    def files(self) -> dict[int, Array]:
        """Flat, in the storage type, by the input's place."""
        return {
            index: narrowed(read_stored(self.sources / x.source.file, x.source.tensor), x.dtype)
            .reshape(-1)
            .view(np.ndarray)
            for index, x in enumerate(self.problem.inputs)
            if x.source.kind == "file"
        }

    @property
    def are_dear(self) -> bool:
        """Whether new values in a few rows are slow to make, or to find the results of."""
        kinds = {operand.source.kind for operand in self.problem.inputs}
        return self.problem.rows == 1 or "operator" in kinds or bool(self.problem.file)

    def arrays(self, key: object) -> list[Array]:
        """Each whole input, in its shape."""
        read = self.reader(key)
        return [read(i, x.whole).reshape(x.shape).copy() for i, x in enumerate(self.problem.inputs)]

    def period(self, key: object, index: int, varied: bool = False) -> Array:
        """Values to repeat through an input. If `varied`, even a file's differ with the key."""
        operand, read = self.problem.inputs[index], self.probe_reader if varied else self.reader
        repeats = operand.source.kind in ("normal", "uniform")
        return read(key)(index, operand.whole[: seeded.PERIOD if repeats else None])

    def reader(self, key: object) -> Read:
        def read(index: int, span: range) -> Array:
            match self.problem.inputs[index].source.kind:
                case "file":
                    return self.files[index][span.start : span.stop]
                case "operator":
                    return self._from_operator(key)[index][span.start : span.stop]
            return _seeded(self.problem.inputs[index], key, index, span)

        return read

    def probe_reader(self, key: object) -> Read:
        """Values that differ with every key: a file's are its own, rotated by whole rows."""

        def read(index: int, span: range) -> Array:
            if index not in self.files:
                return self.reader(key)(index, span)
            values, (rows, *_) = self.files[index], self.problem.inputs[index].shape or (1,)
            steps = max(1, rows if rows > 1 else values.size)
            shift = seeded.draw(steps, key, index) * (values.size // steps)
            return values.take(np.arange(span.start, span.stop) + shift, mode="wrap")

        return read

    def _from_operator(self, key: object) -> list[Array]:
        if key not in self._generated:
            assert self.operator and self.operator.generate
            if len(self._generated) == _KEPT_SETS:
                del self._generated[next(iter(self._generated))]
            operands, plain = self.problem.inputs, seeded_inputs(self.problem, key)
            made = self.operator.generate(self.problem, plain, seeded.draw(1 << 63, key))
            pairs = zip(made, operands, strict=True)
            self._generated[key] = [narrowed(array, x.dtype).reshape(-1) for array, x in pairs]
        return self._generated[key]


def seeded_inputs(problem: Problem, key: object) -> list[Array]:
    """Whole and widened, before a file or the operator has its say."""
    return [
        widened(_seeded(operand, key, index, operand.whole)).reshape(operand.shape)
        for index, operand in enumerate(problem.inputs)
    ]


def _seeded(operand: Operand, key: object, index: int, span: range) -> Array:
    low, high = operand.source.low, operand.source.high
    if low is None or high is None:
        return seeded.values(operand.dtype, span, key, index)
    return seeded.uniform(operand.dtype, low, high, span, key, index)
