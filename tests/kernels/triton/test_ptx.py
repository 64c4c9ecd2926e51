"""What the kernels compile to for an H100. No GPU is needed."""

import re

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from kernels.triton.triton_offline import compile_for_h100

ROW_OPS = ["rmsnorm", "layernorm", "softmax", "masked_softmax", "rope"]


def accesses(kernel, instruction):
    """How many global accesses are 128 bits wide, and how many are narrower."""
    found = re.findall(rf"\b{instruction}\.global\S*", kernel.asm["ptx"])
    wide = sum(name.endswith(".v4.b32") for name in found)
    return wide, len(found) - wide


@pytest.mark.parametrize("op", ROW_OPS)
def test_only_a_peeled_odd_row_moves_in_vectors(op):
    on, off = (compile_for_h100(op, (2, 1021), contiguous=switch) for switch in (True, False))
    for instruction in ("ld", "st"):
        wide, narrow = accesses(on, instruction)
        assert wide >= narrow > 0  # the edge is narrow
        wide, narrow = accesses(off, instruction)
        assert wide == 0 < narrow


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "softmax"])
def test_a_long_row_never_passes_through_shared_memory(op, contiguous):
    kernel = compile_for_h100(op, (2, 70001), contiguous=contiguous)
    assert (accesses(kernel, "ld")[0] > 0) == contiguous
    assert kernel.metadata.shared <= 4 * kernel.metadata.num_warps  # a reduction's partial results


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


def test_only_16_bit_attention_uses_the_matrix_units():
    shape = (1, 4, 2, 16, 32, 16, 16)
    assert "mma.sync" in compile_for_h100("attention", shape, "bfloat16").asm["ptx"]
    assert not re.search(r"mma\.|tf32", compile_for_h100("attention", shape, "float32").asm["ptx"])
