"""What the operators over ragged rows share: their inputs, edge cases and sums along rows.

Row r is values[offsets[r] : offsets[r + 1]]. ragged_lengths.py says how rows form groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelstudy.model.arrays import beside, namespace, reduce_segments
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.problem import Problem, Source
from kernelstudy.oracle.operator import HardClass, Operator, Rows, Seeded
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import shapes
from kernelstudy.problems.shipped.ragged_lengths import DISTRIBUTIONS, Packing, offsets_of, packing

_PATTERNS, _EDITED_ROWS = 4, 256


class Segments:
    """Reduces along ragged rows. Each method repeats a row's result for all its elements.

    The rows' starts and lengths are on the host, and their values may be on any device.
    """

    def __init__(self, rows: Rows) -> None:
        offsets, span = on_the_host(rows.inputs[1]), _span(rows)
        width = len(span) // len(rows.index)
        if offsets[0] != 0 or offsets[-1] != rows.problem.inputs[0].size:
            raise ValueError(f"offsets must run from 0 to {rows.problem.inputs[0].size}")
        if (offsets[1:] < offsets[:-1]).any():
            raise ValueError("offsets must never fall")
        edges = np.unique(offsets[_own_offsets(offsets, span)]) - span.start
        if not len(edges) or edges[0] != 0 or edges[-1] != len(span):
            raise ValueError(f"a row must start at each multiple of {width}")
        self.starts, self.lengths = edges[:-1], np.diff(edges)  # of the non-empty rows
        self._lengths = beside(rows.inputs[0], self.lengths.astype(np.int64))

    def _each(self, of_rows: Array) -> Array:
        repeated: Array = namespace(of_rows).repeat(of_rows, self._lengths)
        return repeated[None]

    def sum(self, values: Array) -> Array:
        return self._each(reduce_segments(values.ravel(), self._lengths, "sum"))

    def max(self, values: Array) -> Array:
        return self._each(reduce_segments(values.ravel(), self._lengths, "max"))

    def of_length(self, function: Callable[[int], float]) -> Array:
        distinct, which = np.unique(self.lengths, return_inverse=True)
        of_rows = np.array([function(length) for length in distinct.tolist()], np.float64)[which]
        return self._each(beside(self._lengths, of_rows))


def _span(rows: Rows) -> range:
    return rows.problem.span(rows.problem.inputs[0], rows.index)


def _own_offsets(offsets: Array, span: range) -> slice:
    """The slice of `offsets` whose values lie in `span`, both ends included."""
    return slice(
        int(offsets.searchsorted(span.start)), int(offsets.searchsorted(span.stop, "right"))
    )


def _packing(problem: Problem) -> Packing:
    rows, longest = problem.dims
    return packing(rows, longest, dict(problem.choices)["lengths"])


def _inputs(ROWS: int, LONGEST: int, *, lengths: str = DISTRIBUTIONS[0]) -> dict[str, Any]:
    elements = packing(ROWS, LONGEST, lengths).elements
    return {
        "values": Tensor((elements,), grad=True),
        "offsets": Tensor((ROWS + 1,), "int32", low=0, high=elements + 1),
    }


def _generate(problem: Problem, seeded: Seeded, seed: int) -> dict[int, Array]:
    return {1: _packing(problem).offsets(seed)}


def _in_ragged_rows(dense: HardClass) -> HardClass:
    """Adapt a dense operator's edge case: apply it to the longest row, and up to 256 others."""

    def edit(rows: Rows, chosen: Sequence[int]) -> None:
        segments, values = Segments(rows), rows.inputs[0].reshape(1, -1)
        spread = np.linspace(0, len(segments.starts) - 1, _EDITED_ROWS).astype(int)
        first = chosen[0] * -(-dense.patterns // _PATTERNS)
        for pattern, row in enumerate(np.union1d(spread, segments.lengths.argmax()), first):
            start, length = int(segments.starts[row]), int(segments.lengths[row])
            alone = replace(rows.problem, dims=(1, length))
            part = values[:, start : start + length]
            dense.edit(Rows(alone, range(1), (part,)), [pattern % dense.patterns])

    return HardClass(dense.name, min(dense.patterns, _PATTERNS), edit)


def _cut_anew(name: str, cut: Callable[[Array], Array]) -> HardClass:
    """An edge case that changes the row lengths. `cut` gives new lengths with the same sum."""

    def edit(rows: Rows, chosen: Sequence[int]) -> None:
        offsets = on_the_host(rows.inputs[1])
        own = offsets[places := _own_offsets(offsets, _span(rows))]
        rows.inputs[1][places] = beside(rows.inputs[1], own[0] + offsets_of(cut(np.diff(own))))

    return HardClass(name, 1, edit)


def _with_empty_rows(lengths: Array) -> Array:
    """Empty the first row, the last, and a run in the middle. Neighbours take their elements."""
    offsets, count = offsets_of(lengths), len(lengths)
    offsets[count // 2 : 2 * count // 3] = offsets[count // 2]
    if count > 2:
        offsets[1], offsets[-2] = 0, offsets[-1]
    return np.diff(offsets)


def _ones(lengths: Array) -> Array:
    """Lengths of at most 1, except that the last row takes the rest, to keep the total."""
    ones = np.minimum(lengths, 1)
    ones[-1] += lengths.sum() - ones.sum()
    return ones


def _lopsided(lengths: Array) -> Array:
    """Lengths of at most 2, except that the middle row takes the rest, to keep the total."""
    few = np.minimum(lengths, np.arange(len(lengths)) % 3)
    few[len(few) // 2] += lengths.sum() - few.sum()
    return few


def ragged_operator(dense: Operator, **own: Any) -> Operator:
    """The ragged version of the operator `dense`. `own` holds the `Operator` fields that differ."""
    return Operator(
        name=f"ragged_{dense.name}",
        inputs=_inputs,
        hard=(
            *map(_in_ragged_rows, dense.hard),
            _cut_anew("empty", _with_empty_rows),
            _cut_anew("ones", _ones),
            _cut_anew("lopsided", _lopsided),
        ),
        rows=lambda problem: _packing(problem).groups,
        shared=("offsets",),
        resize=shapes.with_rows,
        refine=lambda problem: problem.with_sources({"offsets": Source("operator")}),
        generate=_generate,
        optional=dense.optional,
        choices={"lengths": DISTRIBUTIONS},
        **own,
    )
