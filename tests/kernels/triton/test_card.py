"""What only a card can show: sizes beyond the interpreter's patience, and graphs."""

import pytest
from operatorkit import input_shapes, timed_inputs, verify

from kernelstudy.operators import OPERATORS

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from kernels.triton.triton_checks import (
    Trial,
    check,
    check_allocation,
    launcher,
    to_numpy,
    to_torch,
)

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("card")]

ROW_OPS = ["rmsnorm", "layernorm", "softmax", "masked_softmax", "rope"]
MATRIX_OPS = [*ROW_OPS, "add_gelu", "gelu_residual", "swiglu"]
DTYPES = ["float32", "float16", "bfloat16"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [4097, 32000, 50257, 100003])
@pytest.mark.parametrize("op", ROW_OPS)
def test_hard_inputs_on_wide_rows_are_within_the_bound(op, width, dtype):
    check(Trial(op, (8, width), dtype, hard=True), "cuda")


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("op", ROW_OPS)
def test_a_row_of_a_million_is_right(op, contiguous):
    check(Trial(op, (3, 1000003), "float32", {"contiguous": contiguous}), "cuda")


@pytest.mark.parametrize("op", ROW_OPS)
def test_wide_strided_rows_are_right(op):
    check(Trial(op, (9, 100003), layout="stride+3"), "cuda")


@pytest.mark.parametrize("form", ["registers", "three_loops", "two_loops"])
def test_softmax_forms_are_right_on_a_vocabulary(form):
    check(Trial("softmax", (8, 50257), params={"form": form}, hard=True), "cuda")


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("shape", [(2051, 513), (4100, 4097), (9300, 9221)], ids=str)
def test_masked_softmax_is_right_at_every_visible_length(shape, contiguous):
    check(Trial("masked_softmax", shape, params={"contiguous": contiguous}), "cuda")


@pytest.mark.parametrize("contiguous", [True, False])
def test_mostly_hidden_rows_are_right_at_every_visible_length(contiguous):
    check(Trial("masked_softmax", (2200, 17601), "float32", {"contiguous": contiguous}), "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
def test_ragged_attention_is_right_on_hard_inputs(dtype):
    check(Trial("attention", (2, 8, 2, 257, 1025, 64, 64), dtype, hard=True), "cuda")


@pytest.mark.parametrize("width", [46, 258, 4098, 70002])
@pytest.mark.parametrize("op", MATRIX_OPS)
def test_inputs_without_guards_are_right(op, width):
    """For compute-sanitizer, which cannot see a stray read that lands in a guard."""
    for rows in (1, 2, 3, 4):
        check_allocation(op, (rows, width if op == "rope" else width - 1), "cuda")


@pytest.mark.parametrize("op", MATRIX_OPS)
def test_rows_past_two_to_the_31_elements_are_right(op):
    operator = OPERATORS[op]
    _, width = operator.fit((1, 4097))
    # The last rows start a period of masked_softmax, so that they are a problem of their own.
    start = -(-(2**31) // width**2) * width
    shape, last = (start + 64, width), (64, width)
    if torch.cuda.mem_get_info()[0] < 3.5 * 2 * shape[0] * width:
        pytest.skip("needs 16 GB of free GPU memory")
    arrays = timed_inputs(operator, last, "bfloat16", 1)
    inputs = []
    for dims, array in zip(input_shapes(operator, shape), arrays, strict=True):
        inputs.append(torch.zeros(dims, dtype=torch.bfloat16, device="cuda"))
        inputs[-1][-len(array) :] = to_torch(array)
    got = to_numpy(launcher(op)(*inputs)[start:])
    del inputs
    torch.cuda.empty_cache()
    assert verify(operator, last, arrays, got).ok


@pytest.mark.parametrize("op", [*MATRIX_OPS, "attention"])
def test_a_replayed_graph_computes_from_new_inputs(op):
    operator = OPERATORS[op]
    shape = operator.fit((1, 4, 2, 16, 32, 16, 16) if op == "attention" else (3, 257))
    old, new = (timed_inputs(operator, shape, "float16", seed) for seed in (1, 2))
    inputs = [to_torch(array).cuda() for array in old]
    out = launcher(op)(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launcher(op)(*inputs, out=out)
    for tensor, array in zip(inputs, new, strict=True):
        tensor.copy_(to_torch(array))
    graph.replay()
    assert verify(operator, shape, new, to_numpy(out)).ok


@pytest.mark.parametrize("op", [*MATRIX_OPS, "attention"])
def test_a_remembered_launch_serves_only_calls_like_it(op):
    shape = (1, 4, 2, 16, 32, 16, 16) if op == "attention" else (3, 256)
    for layout in ("dense", "offset+1", "stride+3", "dense"):
        for dtype in ("float16", "bfloat16"):
            check(Trial(op, shape, dtype, layout=layout), "cuda")
