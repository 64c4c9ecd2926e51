"""kernelstudy.nn's functions over ragged rows give what torch gives row by row."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from nn.nn_checks import Normal, check_operator, compare
from raggedkit import NAMES, wild_offsets

from kernelstudy import nn

X, OFFSETS = Normal((60,)), torch.tensor([0, 0, 1, 40, 40, 60], dtype=torch.int32)
every_name = pytest.mark.parametrize("name", NAMES)


@every_name
@pytest.mark.parametrize(
    ("arguments", "mode"),
    [
        ((X, OFFSETS), "eager"),
        ((Normal((70,), "bfloat16"), OFFSETS.long() + 3), "autocast"),
        ((X, OFFSETS), "aot_eager"),
    ],
)
def test_the_kernels_serve_both_passes(on_device, name, arguments, mode):
    assert on_device(compare, name, arguments, {}, mode) == [name, f"{name}_backward"]


@every_name
@pytest.mark.cuda
def test_inductor_compiles_both_passes_without_a_break(card, name):
    assert compare(name, (X, OFFSETS), {}, "inductor", "cuda") == [name, f"{name}_backward"]


def test_eps_reaches_both_passes(on_device):
    assert len(on_device(compare, "ragged_rmsnorm", (X, OFFSETS, 0.5), {}, "eager")) == 2
    assert compare("ragged_rmsnorm", (X, OFFSETS, 0.5), {}, "eager", "cpu") == []


@every_name
def test_a_gradient_can_be_differentiated_again(on_device, name):
    assert on_device(compare, name, (Normal((70,)), OFFSETS + 3), {}, "twice")[0] == name


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("ragged_softmax", (X, OFFSETS)), ("ragged_rmsnorm_backward", (X, X, OFFSETS, 0.1))],
)
def test_the_operators_keep_torchs_rules(on_device, name, arguments):
    on_device(check_operator, name, arguments)


@every_name
@pytest.mark.parametrize("mode", ["eager", "twice", "aot_eager"])
def test_torch_serves_a_cpu(name, mode):
    assert compare(name, (Normal((70,)), OFFSETS + 3), {}, mode, "cpu") == []


@every_name
def test_torch_serves_float64(on_device, name):
    assert on_device(compare, name, (Normal((60,), "float64"), OFFSETS), {}, "eager") == []


@every_name
def test_torch_takes_any_offsets_and_no_values(name):
    for offsets in wild_offsets(60):
        assert getattr(nn, name)(torch.ones(60), torch.tensor(offsets).int()).isfinite().all()
    assert getattr(nn, name)(torch.ones(0), OFFSETS * 0).shape == (0,)


def test_torch_does_not_drift_on_a_long_row():
    y = nn.ragged_rmsnorm(torch.full((2_000_000,), 0.7), torch.tensor([0, 2_000_000]), 0.0)
    assert (y - 1).abs().max() < 1e-6


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((torch.ones(2, 30), OFFSETS), "values"),
        ((torch.arange(60), OFFSETS), "values"),
        ((torch.ones(60), OFFSETS.float()), "offsets"),
        ((torch.ones(60), OFFSETS[:0]), "offsets"),
        ((torch.ones(60), OFFSETS.to("meta")), "offsets"),
        ((torch.ones(60), OFFSETS, -1.0), "eps"),
    ],
)
def test_a_bad_argument_is_named(arguments, named):
    with pytest.raises(ValueError, match=f"^{named} "):
        nn.ragged_rmsnorm(*arguments)
