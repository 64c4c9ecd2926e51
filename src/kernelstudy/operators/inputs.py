"""The values of a case's inputs: seeded, or from its files, and moved into an operator's domain."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kernelstudy.method import seeded
from kernelstudy.model.dtypes import DTYPES, Array
from kernelstudy.model.study import Case
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.oracle import ReadInput
from kernelstudy.operators.stored import read_stored


@dataclass
class CaseInputs:
    """A key names one set of inputs. Whole outputs are checked on that of the protocol's seed."""

    case: Case
    op: Operator
    sources: Path
    _in_domain: dict[object, list[Array]] = field(default_factory=dict, init=False)

    @cached_property
    def files(self) -> dict[int, Array]:
        """Flat, in the storage type, by the input's place."""
        places = {operand.name: index for index, operand in enumerate(self.op.operands)}
        return {
            places[file.input]: _stored(
                read_stored(self.sources / file.file, file.tensor), self.case
            )
            for file in self.case.files
        }

    def period(self, key: object, index: int) -> Array:
        """Values to repeat through an input."""
        size = math.prod(self.op.operands[index].shape(self.case.shape))
        plain = index not in self.files and not self.op.domain
        return self.reader(key)(index, range(min(size, seeded.PERIOD) if plain else size))

    def reader(self, key: object) -> ReadInput:
        def read(index: int, span: range) -> Array:
            if index in self.files:
                return self.files[index][span.start : span.stop]
            if self.op.domain:
                return self._moved(key)[index][span.start : span.stop]
            return seeded.values(self.case.dtype, span, key, index)

        return read

    def probe_reader(self, key: object) -> ReadInput:
        """Values that differ with every key: a file's are its own, rotated by whole rows."""

        def read(index: int, span: range) -> Array:
            if index not in self.files:
                return self.reader(key)(index, span)
            values, rows = self.files[index], self.op.operands[index].shape(self.case.shape)[0]
            steps = rows if rows > 1 else values.size
            shift = seeded.draw(steps, key, index) * (values.size // steps)
            return values.take(np.arange(span.start, span.stop) + shift, mode="wrap")

        return read

    def _moved(self, key: object) -> list[Array]:
        if key not in self._in_domain and self.op.domain:
            normal = seeded.timed_inputs(self.op, self.case.shape, self.case.dtype, key)
            moved = self.op.domain([array.astype(np.float64) for array in normal])
            self._in_domain[key] = [_stored(array, self.case) for array in moved]
        return self._in_domain[key]


def _stored(values: Array, case: Case) -> Array:
    return np.array(values, np.float32).astype(DTYPES[case.dtype]).reshape(-1)
