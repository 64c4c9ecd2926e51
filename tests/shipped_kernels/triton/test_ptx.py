"""What the kernels compile to for an H100. No GPU is needed."""

import re

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from shipped_kernels.triton.triton_devices import slow
from shipped_kernels.triton.triton_offline import RTX_4090, compile_for_h100, compile_launches

OTHER_ROW_OPS = ["layernorm", "masked_softmax", "rope"]


def accesses(kernel, instruction):
    """How many global accesses are 128 bits wide, and how many are narrower."""
    found = re.findall(rf"\b{instruction}\.global\S*", kernel.asm["ptx"])
    wide = sum(name.endswith(".v4.b32") for name in found)
    return wide, len(found) - wide


@pytest.mark.parametrize("op", ["rmsnorm", "softmax", *map(slow, OTHER_ROW_OPS)])
def test_only_a_peeled_odd_row_moves_in_vectors(op):
    on, off = (compile_for_h100(op, (64, 1021), contiguous=switch) for switch in (True, False))
    for instruction in ("ld", "st"):
        wide, narrow = accesses(on, instruction)
        assert wide >= narrow > 0  # the edge is narrow
        wide, narrow = accesses(off, instruction)
        assert wide == 0 < narrow


@pytest.mark.parametrize("contiguous", [True, slow(False)])
@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "softmax"])
def test_a_long_row_never_passes_through_shared_memory(op, contiguous):
    kernel = compile_for_h100(op, (2, 70001), contiguous=contiguous)
    assert (accesses(kernel, "ld")[0] > 0) == contiguous
    assert kernel.metadata.shared <= 4 * kernel.metadata.num_warps  # a reduction's partial results
    assert "st.async.weak.shared::cluster" in kernel.asm["ptx"]


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_a_tiny_norm_is_not_peeled(op):
    assert accesses(compile_for_h100(op, (2, 1021)), "ld")[0] == 0


@pytest.mark.parametrize(("rows", "is_peeled"), [(1500, False), (3000, True)])
def test_a_float32_norm_is_peeled_only_past_a_million_elements(rows, is_peeled):
    kernel = compile_for_h100("layernorm", (rows, 401), "float32")
    assert (accesses(kernel, "ld")[0] > 0) == is_peeled
    assert kernel.metadata.shared == 0


def test_a_long_row_takes_two_launches_without_clusters_and_the_first_writes_no_output():
    first, second = compile_launches("softmax", (2, 200003), gpu=RTX_4090)
    assert "cluster" not in first.asm["ptx"] + second.asm["ptx"]
    assert accesses(first, "st")[0] == 0 < accesses(second, "st")[0]


@pytest.mark.parametrize(("op", "width"), [("layernorm", 127), ("softmax", 64)])
def test_short_rows_move_in_vectors_and_wait_at_no_barrier(op, width):
    kernel = compile_for_h100(op, (4096, width))
    assert accesses(kernel, "ld")[0] > 0 < accesses(kernel, "st")[0]
    assert kernel.metadata.shared == 0


def test_a_norm_moves_a_short_row_in_the_widest_accesses_that_divide_it():
    kernel = compile_for_h100("layernorm", (4096, 20))
    assert set(re.findall(r"\b(?:ld|st)\.global(\S*)", kernel.asm["ptx"])) == {".v2.b32"}
    assert kernel.metadata.shared == 0


def test_an_odd_vocabulary_is_read_once_and_its_gradient_written_in_vectors():
    kernel = compile_for_h100("cross_entropy_grad", (4096, 50257))
    assert accesses(kernel, "ld")[0] == accesses(kernel, "st")[0] > 0


def test_weight_gradients_take_no_atomics():
    rows, sums = compile_launches("layernorm_backward", (4096, 4097))
    assert accesses(rows, "st")[0] > 0
    assert not re.search(r"\b(atom|red)\.", rows.asm["ptx"] + sums.asm["ptx"])


@pytest.mark.long
def test_only_few_wide_causal_rows_are_cleared_apart_and_in_vectors():
    few, many = (compile_for_h100("masked_softmax", (rows, 9301)) for rows in (3100, 3101))
    assert (few.name, many.name) == ("mostly_hidden_kernel", "masked_softmax_kernel")
    wide, narrow = accesses(few, "st")
    assert wide > narrow


def test_the_switch_changes_nothing_on_an_aligned_row():
    on, off = (compile_for_h100("rmsnorm", (2, 4096), contiguous=c) for c in (True, False))
    assert on.asm["ptx"] == off.asm["ptx"]
    assert accesses(on, "ld")[1] == 0


def test_an_odd_count_of_elements_moves_in_vectors():
    assert accesses(compile_for_h100("add_gelu", (1, 4097)), "ld")[0] > 0


def test_float32_attention_multiplies_six_pairs_of_bfloat16_and_never_tf32():
    shape = (1, 4, 2, 16, 32, 16, 16)
    half, full = (
        compile_for_h100("attention", shape, t).asm["ptx"] for t in ("bfloat16", "float32")
    )
    assert full.count("mma.sync") >= 6 * half.count("mma.sync") > 0
    assert "tf32" not in full


def test_long_attention_uses_hoppers_copy_engine_and_matrix_units():
    ptx = compile_for_h100("attention", (1, 8, 2, 2048, 2048, 64, 64)).asm["ptx"]
    assert "cp.async.bulk.tensor" in ptx
    assert "wgmma" in ptx


def test_decoding_merges_its_splits_in_a_second_launch():
    kernels = compile_launches("attention", (1, 8, 2, 1, 4096, 64, 64))
    assert [kernel.name for kernel in kernels] == ["attention_kernel", "merge_kernel"]


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("queries", [1, 2048])
def test_a_head_of_256_fits_an_rtx_4090(queries, dtype):
    kernels = compile_launches("attention", (1, 8, 8, queries, 2048, 256, 256), dtype, RTX_4090)
    assert 0 < kernels[0].metadata.shared <= RTX_4090.shared_bytes
