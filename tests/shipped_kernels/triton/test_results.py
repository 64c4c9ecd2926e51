"""The kernels against the oracle: each test runs in the interpreter, and again on a card."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from shipped_kernels.triton.triton_checks import (
    Trial,
    check,
    check_allocation,
    check_blocks,
    check_causal_loops,
    check_hidden_columns,
)
from shipped_kernels.triton.triton_devices import slow

ROW_OPS = ["rmsnorm", "layernorm", "softmax", "masked_softmax", "rope"]
ELEMENTWISE_OPS = ["add_gelu", "gelu_residual", "swiglu"]
DTYPES = ["float32", "float16", "bfloat16"]
FORMS = ["registers", "three_loops", "two_loops"]
RAGGED_ATTENTION = (1, 2, 1, 19, 150, 24, 8)


def small(op):
    return RAGGED_ATTENTION if op == "attention" else (3, 74 if op == "rope" else 67)


@pytest.mark.parametrize("dtype", [slow("float32"), "float16", slow("bfloat16")])
@pytest.mark.parametrize("op", [*ROW_OPS, *ELEMENTWISE_OPS, "attention"])
def test_hard_inputs_are_within_the_bound(on_device, op, dtype):
    on_device(check, Trial(op, small(op), dtype, hard=True))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ROW_OPS)
def test_every_length_of_head_is_right(on_device, op, dtype):
    on_device(check, Trial(op, (19, 106 if op == "rope" else 53), dtype))


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("width", [1, 7, 31, 127, 256, 257, slow(1023), 4097])
@pytest.mark.parametrize("op", ROW_OPS)
def test_ragged_widths_are_right(on_device, op, width, contiguous):
    on_device(check, Trial(op, (2, width), params={"contiguous": contiguous}))


@pytest.mark.parametrize(
    ("width", "dtype", "contiguous"),
    [
        (33000, "float32", True),
        slow(37001, "float16", True),
        slow(70001, "bfloat16", True),
        slow(18001, "bfloat16", False),
    ],
)
@pytest.mark.parametrize("op", ROW_OPS[:4])
def test_rows_too_long_for_registers_are_right(on_device, op, width, dtype, contiguous):
    on_device(check, Trial(op, (2, width), dtype, {"contiguous": contiguous}))


@pytest.mark.parametrize("layout", ["transposed", "stride+43", "stride+8", "offset+1"])
@pytest.mark.parametrize("op", [*ROW_OPS, *ELEMENTWISE_OPS, "attention"])
def test_strided_and_misaligned_inputs_are_right(on_device, op, layout):
    shape = RAGGED_ATTENTION if op == "attention" else (3, 257)
    on_device(check, Trial(op, shape, "float16", layout=layout))


@pytest.mark.parametrize("op", ROW_OPS)
def test_aligned_width_at_a_ragged_stride_is_right(on_device, op):
    on_device(check, Trial(op, (3, 256), "float32", layout="stride+3"))


@pytest.mark.parametrize("contiguous", [True, slow(False)])
@pytest.mark.parametrize("form", FORMS)
def test_softmax_forms_are_right_with_tiles_shorter_than_the_row(on_device, form, contiguous):
    params = {"form": form, "contiguous": contiguous}
    on_device(check, Trial("softmax", (4, 200), "float32", params | {"tile": 32}))
    on_device(check, Trial("softmax", (4, 161), "float32", params | {"tile": 128}))


@pytest.mark.long
@pytest.mark.parametrize("form", FORMS)
def test_softmax_forms_are_right_on_hard_inputs_of_two_tiles(on_device, form):
    on_device(check, Trial("softmax", (4, 161), "float32", {"form": form, "tile": 128}, hard=True))


@pytest.mark.parametrize("form", FORMS)
def test_softmax_forms_are_right_on_a_long_row(on_device, form):
    on_device(check, Trial("softmax", (2, 37001), params={"form": form}))


@pytest.mark.parametrize("width", [16, 23, slow(128), slow(300)])
@pytest.mark.parametrize("op", ROW_OPS)
def test_short_rows_that_fill_several_programs_and_part_of_one_are_right(on_device, op, width):
    on_device(check, Trial(op, (2100 // width * 2 + 1, width)))


@pytest.mark.long
@pytest.mark.parametrize("op", ROW_OPS[:3])
def test_hard_inputs_on_a_row_in_several_parts_are_within_the_bound(on_device, op):
    on_device(check, Trial(op, (3, 33001), "float32", hard=True))


@pytest.mark.parametrize(
    ("width", "dtype", "layout"),
    [
        (2, "float16", "dense"),
        (20, "bfloat16", "dense"),
        (46, "float16", "dense"),
        (10, "float32", "dense"),
        (20, "bfloat16", "stride+2"),
        (20, "bfloat16", "stride+3"),
        (20, "bfloat16", "offset+2"),
    ],
)
@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_short_rows_of_even_width_are_right(on_device, op, width, dtype, layout):
    on_device(check, Trial(op, (131, width), dtype, layout=layout))


def test_masked_softmax_wraps_after_as_many_rows_as_columns(on_device):
    on_device(check, Trial("masked_softmax", (40, 17)))


def test_masked_softmax_is_right_where_a_second_tile_becomes_visible(on_device):
    on_device(check, Trial("masked_softmax", (148, 161), "float32"))


@pytest.mark.long
@pytest.mark.parametrize("mostly_hidden", [True, False])
def test_masked_softmax_is_right_past_the_tiles_that_it_holds(on_device, mostly_hidden):
    on_device(check_causal_loops, (36, 43), mostly_hidden)


@pytest.mark.parametrize("width", [45, 9301])
def test_masked_softmax_keeps_hidden_columns_apart(on_device, width):
    on_device(check_hidden_columns, (5, width))


@pytest.mark.parametrize(("block", "warps"), [(32, 1), (256, 2), (4096, 16)])
@pytest.mark.parametrize("op", ELEMENTWISE_OPS)
def test_block_sizes_are_right_up_to_the_last_element(on_device, op, block, warps):
    on_device(check, Trial(op, (1, 513), params={"BLOCK_SIZE": block, "num_warps": warps}))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 1, 1, 1),
        (1, 4, 2, 16, 32, 16, 16),
        (2, 4, 2, 129, 260, 40, 64),
        (1, 1, 1, 33, 33, 256, 256),
    ],
    ids=str,
)
def test_attention_is_right_across_blocks_and_heads(on_device, shape, dtype):
    on_device(check, Trial("attention", shape, dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_decoding_is_right_with_its_keys_split(on_device, dtype):
    on_device(check, Trial("attention", (1, 6, 2, 1, 700, 40, 24), dtype))


def test_a_split_of_the_keys_that_a_query_cannot_see_adds_nothing(on_device):
    blocks = {"rows": 32, "keys": 16, "splits": 5}
    on_device(check_blocks, Trial("attention", (1, 1, 1, 40, 41, 16, 16)), blocks)


def test_attention_is_right_through_descriptors_in_uneven_sets_of_heads(on_device):
    blocks = {"rows": 64, "keys": 32, "splits": 1, "together": 2, "described": True}
    on_device(check_blocks, Trial("attention", (1, 9, 3, 30, 70, 24, 8)), blocks)


@pytest.mark.parametrize("op", [*ROW_OPS, *ELEMENTWISE_OPS, "attention"])
def test_output_is_allocated_when_none_is_given(on_device, op):
    on_device(check_allocation, op, small(op))
