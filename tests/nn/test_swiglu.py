"""nn.swiglu is silu(gate) * up, and saves less for its backward pass."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from nn import eager_checks
from nn.nn_checks import Normal, check_operator, compare

X, HALF = Normal((2, 3, 24)), Normal((3, 2051), "bfloat16")


@pytest.mark.parametrize(
    ("x", "mode"),
    [
        (X, "eager"),
        (HALF, "eager"),
        (Normal((5,), "float16"), "eager"),
        (X, "autocast"),
        (X, "aot_eager"),
        pytest.param(X, "inductor", marks=pytest.mark.long),
    ],
)
def test_the_kernels_serve_both_passes(on_device, x, mode):
    assert on_device(compare, "swiglu", (x, x), {}, mode) == ["swiglu", "swiglu_backward"]


@pytest.mark.parametrize(
    "arguments",
    [
        (X, Normal((24,))),
        (X, Normal((2, 3, 24), "bfloat16")),
        (X, 2.0),
        (Normal(()), Normal(())),
        (Normal((0, 8)), Normal((0, 8))),
    ],
)
def test_torch_serves_what_the_kernels_cannot(on_device, arguments):
    assert on_device(compare, "swiglu", arguments, {}, "eager") == []


def test_second_derivatives_are_torchs(on_device):
    assert "swiglu" in on_device(compare, "swiglu", (X, X), {}, "twice")


def test_each_input_may_have_its_own_layout(on_device):
    on_device(eager_checks.check_swiglu_layouts)


def test_only_the_inputs_are_saved(on_device):
    on_device(eager_checks.check_swiglu_saves_its_inputs)


@pytest.mark.parametrize(("name", "inputs"), [("swiglu", 2), ("swiglu_backward", 3)])
def test_opcheck_passes(on_device, name, inputs):
    on_device(check_operator, name, (X,) * inputs)


@pytest.mark.parametrize("u", [Normal((2, 3, 8)), torch.ones(2, 3, 24, dtype=torch.float16)])
def test_the_operator_checks_its_own_arguments(on_device, u):
    with pytest.raises(ValueError, match="u must"):
        on_device(eager_checks.call_operator, "swiglu", (X, u))
