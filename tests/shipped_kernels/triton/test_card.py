"""What only a card can show: sizes beyond the interpreter's patience, and graphs."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from shipped_kernels.triton.triton_checks import (
    Trial,
    check,
    check_allocation,
    input_shapes,
    is_right,
    launcher,
    seeded_inputs,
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
@pytest.mark.parametrize(
    "shape", [(2, 8, 2, 257, 1025, 64, 64), (1, 8, 2, 1, 32769, 128, 128)], ids=str
)
def test_ragged_attention_is_right_on_hard_inputs(shape, dtype):
    check(Trial("attention", shape, dtype, hard=True), "cuda")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("d", "dv"), [(40, 72), (128, 128), (256, 256)])
def test_long_causal_attention_is_right(d, dv, dtype):
    check(Trial("attention", (2, 9, 3, 1001, 1100, d, dv), dtype), "cuda")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("d", "dv"),
    [(16, 32), (32, 16), (24, 128), (128, 8), (64, 128), (128, 64), (192, 128), (65, 250)],
)
def test_attention_is_right_where_keys_and_values_differ_in_width(d, dv, dtype):
    """Some releases of ptxas compile such blocks wrongly: see attention_blocks.padded."""
    for layout in ("dense", "stride+3"):
        check(Trial("attention", (1, 36, 18, 300, 400, d, dv), dtype, layout=layout), "cuda")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(700, 9001), (300, 50257), (40, 262144), (2, 2000003)], ids=str)
@pytest.mark.parametrize("op", ROW_OPS[:3])
def test_rows_in_every_number_of_parts_are_right(op, shape, dtype):
    check(Trial(op, shape, dtype), "cuda")


@pytest.mark.parametrize("width", [46, 258, 4098, 70002])
@pytest.mark.parametrize("op", MATRIX_OPS)
def test_inputs_without_guards_are_right(op, width):
    """For compute-sanitizer, which cannot see a stray read that lands in a guard."""
    for rows in (1, 2, 3, 4):
        check_allocation(op, (rows, width if op == "rope" else width - 1), "cuda")


@pytest.mark.parametrize(
    "shape", [(1, 6, 2, 3, 1001, 40, 24), (1, 9, 3, 1001, 1030, 40, 24)], ids=str
)
def test_attention_without_guards_is_right(shape):
    check_allocation("attention", shape, "cuda")


@pytest.mark.parametrize("op", MATRIX_OPS)
@pytest.mark.parametrize("width", [127, 4097])
def test_rows_past_two_to_the_31_elements_are_right(op, width):
    _, width = input_shapes(op, (1, width))[0]
    # The last rows start a period of masked_softmax, so that they are a problem of their own.
    start = -(-(2**31) // width**2) * width
    shape, last = (start + 64, width), (64, width)
    if torch.cuda.mem_get_info()[0] < 3.5 * 2 * shape[0] * width:
        pytest.skip("needs 16 GB of free GPU memory")
    ends, inputs = seeded_inputs(op, last, "bfloat16"), []
    for dims, end in zip(input_shapes(op, shape), ends, strict=True):
        inputs.append(torch.zeros(dims, dtype=torch.bfloat16, device="cuda"))
        inputs[-1][-len(end) :] = end
    got = launcher(op)(*inputs)[start:].cpu()
    del inputs
    torch.cuda.empty_cache()
    assert is_right(op, last, ends, got)


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        *[(op, (3, 257)) for op in MATRIX_OPS],
        ("layernorm", (3, 50257)),
        ("softmax", (2, 2000003)),
        ("attention", (1, 4, 2, 16, 32, 16, 16)),
        ("attention", (1, 4, 2, 1, 4099, 64, 64)),
        ("attention", (1, 8, 2, 1100, 1100, 64, 64)),
    ],
    ids=str,
)
def test_a_replayed_graph_computes_from_new_inputs(op, shape):
    old, new = (seeded_inputs(op, shape, "float16", seed) for seed in (1, 2))
    inputs = [tensor.cuda() for tensor in old]
    out = launcher(op)(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launcher(op)(*inputs, out=out)
    for tensor, values in zip(inputs, new, strict=True):
        tensor.copy_(values)
    graph.replay()
    assert is_right(op, shape, new, out)


@pytest.mark.parametrize("op", [*MATRIX_OPS, "attention"])
def test_a_remembered_launch_serves_only_calls_like_it(op):
    shape = (1, 4, 2, 16, 32, 16, 16) if op == "attention" else (3, 256)
    for layout in ("dense", "offset+1", "stride+3", "dense"):
        for dtype in ("float16", "bfloat16"):
            check(Trial(op, shape, dtype, layout=layout), "cuda")
