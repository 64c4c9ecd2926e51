"""The copy limit moves every byte that its operator must, and is checked as a copy."""

import numpy as np
import pytest
from operatorkit import output_shape, timed_inputs
from studykit import write_study
from trustkit import needs_compiler, try_study

from kernelstudy.method.copying import judge_copy, pieces, why_no_copy
from kernelstudy.model.problem import reader
from kernelstudy.operators import OPERATORS

STUDY = """\
name: copies
ops: [layernorm, masked_softmax, swiglu, rope, attention]
shapes: {layernorm: 3x65, masked_softmax: 9x33, swiglu: 1001, rope: 5x66,
         attention: 1x4x2x3x9x8x5}
dtypes: bfloat16
boundaries: [native, e2e]
variants: {copy: {baseline: copy}, other: {baseline: copy}}
compare: copy/other
protocol: {blocks: 4, sample_ms: 0.02}
"""


@needs_compiler
def test_the_copy_passes_for_several_operators_at_both_boundaries(tmp_path):
    tried = try_study(write_study(tmp_path, STUDY), tmp_path, only=["copy"])
    assert len(tried.round) == 10 and tried.passed("copy")


COPIED = {
    n: op
    for n, op in OPERATORS.items()
    if not why_no_copy(op.problem((2,) * len(op.dims), "float32"))
}


@pytest.mark.parametrize("op", COPIED.values(), ids=COPIED)
def test_pieces_read_each_needed_element_once_and_fill_the_output(op):
    shape = (2, 4, 2, 3, 9, 8, 5) if op.name == "attention" else op.fit((5, 131))
    problem = op.problem(shape, "float32")
    read, written = [[] for _ in problem.inputs], []
    for piece in pieces(problem):
        written += range(piece.start, piece.stop)
        for index, first in piece.sources:
            read[index] += range(first, first + piece.stop - piece.start)
    assert written == list(range(np.prod(output_shape(op, shape))))
    assert list(map(sorted, read)) == [list(range(x.size - x.unread)) for x in problem.inputs]


def test_a_copy_that_leaves_an_input_unread_fails():
    op, shape = OPERATORS["swiglu"], (2, 64)
    x, u = inputs = timed_inputs(op, shape, "float32", 1)

    def judged(output):
        return judge_copy(op.problem(shape, "float32"), reader(inputs), range(128), output.ravel())

    assert judged((x.view(np.int32) ^ u.view(np.int32)).view(np.float32)).ok
    assert judged(x).first.index == (0, 0)
