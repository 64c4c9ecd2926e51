"""`baseline: copy` on CUDA, which shares the kernels' interpreter."""

import re
from unittest import mock

import pytest
from copykit import noticed, wrong_copies

from kernelstudy.operators import OPERATORS

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")


def test_the_triton_copy_writes_what_the_rule_says(interpreter):
    assert interpreter.submit(wrong_copies, "cpu").result() == []


def test_an_input_that_is_only_read_is_read_from_end_to_end(interpreter):
    found = interpreter.submit(noticed, [None, 0, 1024, 2199], "cpu").result()
    assert found == [False, True, True, True]


@pytest.mark.parametrize(
    ("op", "shape", "loads", "stores"),
    [("swiglu", (1, 16777217), 2, 1), ("cross_entropy", (1, 2**31 + 1), 1, 0)],
)
def test_whole_blocks_move_as_vectors_at_an_odd_size(op, shape, loads, stores):
    from kernels.triton.triton_offline import compile_for

    from kernelstudy.variants.baselines.copy_triton import launcher, new_sink

    problem, compiled = OPERATORS[op].problem(shape, "bfloat16"), []
    *inputs, out = (
        torch.empty(8, dtype=getattr(torch, x.dtype)) for x in (*problem.inputs, *problem.outputs)
    )
    with mock.patch.object(triton.JITFunction, "run", compile_for(compiled)):
        launcher(problem, new_sink("cpu"))(*inputs, out=out)
    (kernel,) = compiled
    vectors = re.findall(r"^\s*(ld|st)\.global\.v4\.b32", kernel.asm["ptx"], re.MULTILINE)
    assert (vectors.count("ld"), vectors.count("st")) == (loads, stores)
    assert kernel.metadata.shared == 0
