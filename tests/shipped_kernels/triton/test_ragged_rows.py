"""The Triton kernels over ragged rows, in the interpreter and on a GPU."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import raggedkit
import torch
from shipped_kernels.triton import ragged_checks as checks
from shipped_kernels.triton.triton_checks import launcher, to_numpy, to_torch

every_name = pytest.mark.parametrize("name", raggedkit.NAMES)
X, OFFSETS = torch.zeros(8), torch.tensor([0, 3, 8], dtype=torch.int32)


def on_card(test):
    return pytest.mark.cuda(pytest.mark.usefixtures("card")(test))


@every_name
@pytest.mark.parametrize(
    ("lengths", "dtype"),
    [
        pytest.param([1] * 70, "float16", id="ones"),
        pytest.param([0, 0, 5, *[0] * 70, 16, 17, 0], "float32", id="empty"),
        pytest.param([*range(1, 34), *range(63, 74)], "bfloat16", id="short"),
        pytest.param([127, 128, 135, 136, 2, 263, 264, 3, 519, 520, 1], "float16", id="shares"),
        pytest.param([1, 1024, 1039, 2100, 4096], "bfloat16", id="steps"),
        pytest.param([3, 0, 4097, 9001, 0, 2], "float32", id="long"),
    ],
)
def test_both_passes_are_within_the_bound(on_device, name, lengths, dtype):
    on_device(checks.check_lengths, name, lengths, dtype, "dense")


@every_name
def test_misaligned_tensors_are_right(on_device, name):
    on_device(checks.check_lengths, name, [3, 70, 200], "float16", "offset+3")


@every_name
def test_hard_inputs_are_within_the_bound(on_device, name):
    on_device(checks.check_shape, name, (6, 90), "uniform", "float32", True)


@every_name
def test_the_parts_of_a_long_row_are_merged(on_device, name):
    on_device(checks.check_unequal_parts, name)


@every_name
def test_values_outside_every_row_give_zeros(on_device, name):
    on_device(checks.check_padding, name)


@every_name
def test_a_nan_spoils_its_own_row_and_no_other(on_device, name):
    on_device(checks.check_nan_stays_in_its_row, name)


@pytest.mark.parametrize("elements", [700, 5000])
def test_no_offsets_lead_outside_a_tensor(on_device, elements):
    on_device(checks.check_wild_offsets, "ragged_softmax", elements)


@pytest.mark.parametrize(
    ("values", "offsets", "message"),
    [
        (X[None], OFFSETS, "values must have 1 dim"),
        (X.double(), OFFSETS, "values must be float32"),
        (X, OFFSETS.long(), "offsets must be torch.int32"),
        (X, OFFSETS[:0], r"rows \+ 1"),
        (X, OFFSETS[None], r"rows \+ 1"),
    ],
)
def test_a_bad_argument_is_named(values, offsets, message):
    with pytest.raises(ValueError, match=message):
        launcher("ragged_softmax")(values, offsets)


@every_name
def test_no_values_give_no_results(name):
    assert launcher(name)(X[:0], OFFSETS * 0).shape == (0,)


@on_card
@every_name
@pytest.mark.parametrize(
    ("shape", "lengths", "dtype", "is_hard"),
    [
        ((200, 2000), "uniform", "float16", True),
        ((300, 9000), "lognormal", "bfloat16", True),
        ((70000, 128), "uniform", "bfloat16", False),
        ((8200, 32768), "lognormal", "float32", False),
    ],
    ids=str,
)
def test_large_shapes_are_within_the_bound(name, shape, lengths, dtype, is_hard):
    checks.check_shape(name, shape, lengths, dtype, is_hard, "cuda")


@on_card
def test_no_offsets_lead_outside_a_large_tensor():
    checks.check_wild_offsets("ragged_rmsnorm", 3_000_001, "cuda")


@on_card
@every_name
def test_the_most_elements_are_right(name):
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB on the GPU")
    checks.check_the_most_elements(name)


@on_card
@every_name
def test_a_cuda_graph_follows_new_offsets(name):
    """So the host has read none of them."""
    inputs = raggedkit.inputs_of([0, 10, 20, 30000], 30000, "float32")
    x, offsets, dy = (to_torch(array).cuda() for array in inputs)

    def both_passes():
        y = launcher(name)(x, offsets)
        return y, launcher(f"{name}_backward")(dy, y if name == "ragged_softmax" else x, offsets)

    both_passes()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = both_passes()
    inputs[1][1:3] = 25000, 25000
    offsets.copy_(to_torch(inputs[1]))
    graph.replay()
    assert raggedkit.finding(name, inputs, *map(to_numpy, results)).ok
