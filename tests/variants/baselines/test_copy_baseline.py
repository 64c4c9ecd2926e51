"""The copy limit moves every byte that its operator must, and is checked as a copy."""

import ctypes
import re
from unittest import mock

import numpy as np
import pytest
from copykit import CASES, noticed, random_arrays, wrong_copies
from operatorkit import timed_inputs
from studykit import write_study
from trustkit import needs_compiler, try_study

from kernelstudy.method.copying import judge_whole_copy, pieces
from kernelstudy.model.dtypes import bits, numpy_dtype
from kernelstudy.model.problem import reader
from kernelstudy.model.records import Build
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.baselines import copy, copy_cpu
from kernelstudy.variants.toolchains.cxx import compile_text

STUDY = """\
name: copies
ops: [layernorm, masked_softmax, swiglu, rope, attention, cross_entropy]
shapes: {layernorm: 3x65, masked_softmax: 9x33, swiglu: 1001, rope: 5x66,
         attention: 1x4x2x3x9x8x5, cross_entropy: 3x65}
dtypes: bfloat16
boundaries: [native, e2e]
variants: {copy: {baseline: copy}, other: {baseline: copy}}
compare: copy/other
protocol: {blocks: 4, sample_ms: 0.02}
"""


@needs_compiler
def test_the_copy_passes_for_several_operators_at_both_boundaries(tmp_path):
    tried = try_study(write_study(tmp_path, STUDY), tmp_path, only=["copy"])
    assert len(tried.round) == 12 and tried.passed("copy")


@pytest.mark.parametrize("op", OPERATORS.values(), ids=OPERATORS)
def test_pieces_read_each_needed_byte_once_and_fill_every_result(op):
    shape = (2, 4, 2, 3, 9, 8, 5) if op.name == "attention" else op.fit((5, 131, 7)[: len(op.dims)])
    if op.name.startswith("ragged"):
        shape = 50, 9  # beside longer rows, the offsets would count as cached
    problem = op.problem(shape, "bfloat16")
    read, written = [[] for _ in problem.inputs], [[] for _ in problem.results]
    for piece in pieces(problem):
        if piece.result is not None:
            written[piece.result] += range(piece.start, piece.stop)
        for index, first in piece.sources:
            read[index] += range(first, first + piece.stop - piece.start)
    assert written == [list(range(result.size_bytes)) for result in problem.results]
    needed = [list(range((x.size - x.unread) * x.itemsize)) for x in problem.inputs]
    assert list(map(sorted, read)) == needed


def test_a_long_input_is_not_folded_into_a_short_output():
    decoding = OPERATORS["attention"].problem((8, 32, 8, 1, 8192, 128, 128), "bfloat16")
    assert [piece.result for piece in pieces(decoding)] == [0, None, None]
    assert len(pieces(decoding, rule=1)[0].sources) > 4000


@pytest.mark.parametrize(("op", "shape"), CASES)
def test_the_mlx_copy_writes_what_the_rule_says(op, shape):
    mx = pytest.importorskip("mlx.core")
    problem = OPERATORS[op].problem(shape, "bfloat16")
    arrays = random_arrays(problem.inputs)
    inputs = [
        mx.array(bits(array)).view(getattr(mx, x.dtype)).reshape(x.shape)
        for array, x in zip(arrays, problem.inputs, strict=True)
    ]
    outputs = copy.load(mock.Mock(problem=problem, device="metal"), Build()).call(*inputs)
    results = zip([*outputs, *(inputs[i] for i in problem.mutated)], problem.results, strict=True)
    found = [np.array(x.flatten().view(mx.uint8)).view(numpy_dtype(o.dtype)) for x, o in results]
    assert judge_whole_copy(problem, reader(arrays), found).ok


@needs_compiler
@pytest.mark.parametrize(
    ("op", "shape"),
    [("rope", (40, 4098)), ("cross_entropy", (37, 67)), ("add_rmsnorm", (41, 2051))],
)
def test_each_way_of_the_cpu_copy_and_their_trial_write_what_the_rule_says(op, shape, tmp_path):
    problem = OPERATORS[op].problem(shape, "bfloat16")
    ways = "".join(f'extern "C" void way{i}(void **b) {{ move<{i}>(b); }}' for i in range(3))
    library = ctypes.CDLL(compile_text(copy_cpu.cpp_source(problem, 2) + ways, tmp_path)[0])
    arrays = random_arrays(problem.inputs)
    for entry in ("way0", "way1", "way2", "copy", "copy"):
        outputs = [x[::-1] for x in random_arrays(problem.outputs)]
        buffers = [np.concatenate([x[:1], x])[1:] for x in (*arrays, *outputs)]  # misaligned
        library[entry]((ctypes.c_void_p * len(buffers))(*(x.ctypes.data for x in buffers)), None)
        results = [*buffers[len(arrays) :], *(buffers[i] for i in problem.mutated)]
        assert judge_whole_copy(problem, reader(arrays), results).ok, entry


def test_a_copy_that_leaves_an_input_unread_fails():
    op, shape = OPERATORS["swiglu"], (2, 64)
    x, u = inputs = timed_inputs(op, shape, "float32", 1)

    def judged(output):
        return judge_whole_copy(op.problem(shape, "float32"), reader(inputs), [output.ravel()])

    assert judged((x.view(np.int32) ^ u.view(np.int32)).view(np.float32)).ok
    assert judged(x).first.index == (0, 0)


def test_the_triton_copy_writes_what_the_rule_says(interpreter):
    pytest.importorskip("triton")
    assert interpreter.submit(wrong_copies, "cpu").result() == []


def test_an_input_that_is_only_read_is_read_from_end_to_end(interpreter):
    pytest.importorskip("triton")
    found = interpreter.submit(noticed, [None, 0, 1024, 2199], "cpu").result()
    assert found == [False, True, True, True]


@pytest.mark.parametrize(
    ("op", "shape", "loads", "stores"),
    [("swiglu", (1, 16777217), 2, 1), ("cross_entropy", (1, 2**31 + 1), 1, 0)],
)
def test_whole_blocks_move_as_vectors_at_an_odd_size(op, shape, loads, stores):
    torch, triton = map(pytest.importorskip, ("torch", "triton"))
    from shipped_kernels.triton.triton_offline import compile_for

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
