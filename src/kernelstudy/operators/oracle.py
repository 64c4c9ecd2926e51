"""Hold outputs against an operator's float64 reference, within its error bound."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kernelstudy.model.dtypes import EPS, Array, ulp, widened
from kernelstudy.operators.definition import Operator, Rows, Shape

ReadInput: TypeAlias = Callable[[int, range], Array]  # (which input, its flat elements)
_CHUNK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Finding:
    """The worst error as a fraction of the bound, and the first element beyond it, if any."""

    worst: float
    index: Shape | None = None
    got: float = 0.0
    exact: float = 0.0

    @property
    def ok(self) -> bool:
        return self.index is None

    def then(self, later: "Finding") -> "Finding":
        return replace(later if self.ok else self, worst=max(self.worst, later.worst))


@dataclass(frozen=True)
class Expected:
    """The exact values and bounds of the output's flat elements from `start` on."""

    exact: Array
    bound: Array
    start: int
    output_shape: Shape

    def part(self, span: range) -> "Expected":
        within = slice(span.start - self.start, span.stop - self.start)
        return Expected(self.exact[within], self.bound[within], span.start, self.output_shape)

    def judge(self, got: Array) -> Finding:
        with np.errstate(all="ignore"):
            fraction = widened(got)
            fraction -= self.exact
            np.abs(fraction, out=fraction)
            fraction /= self.bound
        worst = float(fraction.max())
        if worst <= 1:
            return Finding(worst)
        first = int(np.argmin(fraction <= 1))
        index = tuple(map(int, np.unravel_index(self.start + first, self.output_shape)))
        worst = np.inf if np.isnan(worst) else worst
        return Finding(worst, index, float(got[first]), float(self.exact[first]))


class Oracle:
    """The reference for one problem. Its shared inputs are read once, here."""

    def __init__(self, op: Operator, shape: Shape, dtype: str, read: ReadInput) -> None:
        self.op, self.shape, self.dtype = op, shape, dtype
        self.read = read
        self._shared = {
            i: widened(read(i, op.input_span(shape, i, range(0)))).reshape(dims)
            for i, dims in enumerate(op.input_shapes(shape))
            if op.operands[i].shared
        }

    def rows(self, index: range, read: ReadInput | None = None) -> Rows:
        """The inputs of some rows; `read` gives other values for those that split by rows."""
        read = read or self.read
        inputs = tuple(
            self._shared[i]
            if i in self._shared
            else widened(read(i, self.op.input_span(self.shape, i, index))).reshape(len(index), -1)
            for i in range(len(self.op.operands))
        )
        return Rows(self.shape, self.dtype, index, inputs)

    def verify(self, outputs: Sequence[Array]) -> list[Finding]:
        """Judge whole flat outputs, computing each chunk of the reference once for all."""
        op, count = self.op, self.op.row_count(self.shape)
        step = max(1, _CHUNK_ELEMENTS // op.row_width(self.shape))

        def chunk(start: int) -> list[Finding]:
            index = range(start, min(start + step, count))
            span, expected = op.output_span(self.shape, index), expect(op, self.rows(index))
            return [expected.judge(output[span.start : span.stop]) for output in outputs]

        findings = [Finding(0.0)] * len(outputs)
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            for later in pool.map(chunk, range(0, count, step) if outputs else ()):
                findings = [a.then(b) for a, b in zip(findings, later, strict=True)]
        return findings


def expect(op: Operator, rows: Rows) -> Expected:
    """a * ulp(exact) + b * eps * scale; a scale of zero asks for the exact value."""
    with np.errstate(all="ignore"):
        exact, scale = (np.ascontiguousarray(a).reshape(-1) for a in op.reference(rows))
    bound = op.ulps * ulp(exact, rows.dtype) + op.epsilons * EPS * scale
    bound[scale == 0] = np.finfo(np.float64).tiny
    start = op.output_span(rows.shape, rows.index).start
    return Expected(exact, bound, start, op.output_shape(rows.shape))


def reader(inputs: Sequence[Array]) -> ReadInput:
    flat = [np.ascontiguousarray(array).reshape(-1) for array in inputs]
    return lambda index, span: flat[index][span.start : span.stop]


def verify(op: Operator, shape: Shape, inputs: Sequence[Array], output: Array) -> Finding:
    """Judge one whole output of whole inputs."""
    if output.shape != op.output_shape(shape) or output.dtype != inputs[0].dtype:
        raise ValueError(f"{op.name} at {shape} cannot give {output.dtype}{list(output.shape)}")
    oracle = Oracle(op, shape, inputs[0].dtype.name, reader(inputs))
    return oracle.verify([np.ascontiguousarray(output).reshape(-1)])[0]
