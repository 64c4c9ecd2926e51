"""kernelstudy.nn gives what torch.nn.functional gives, through the kernels where it can."""

import inspect

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import numpy as np
import torch
from nn.nn_checks import Normal, check_operator, check_training_step, check_transforms, compare
from torch.nn import functional

from kernelstudy import nn

X, W, LABELS = Normal((3, 24)), Normal((24,)), torch.tensor([23, -100, 1])
HALF_X, HALF_W = Normal((3, 24), "bfloat16"), Normal((24,), "bfloat16")
CALLS = {
    "rms_norm": (Normal((2, 3, 24)), (24,), W, 1e-3),
    "layer_norm": (Normal((2, 3, 24)), (24,), W, W, 1e-3),
    "softmax": (Normal((2, 3, 24)), -1),
    "cross_entropy": (X, LABELS),
}


def both_passes(name):
    op = name.replace("_norm", "norm")
    return [op, f"{op}_backward"]


@pytest.mark.parametrize("name", CALLS)
def test_the_signature_is_torchs(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (nn, functional))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        *[(name, arguments, {}) for name, arguments in CALLS.items()],
        ("rms_norm", (Normal((3, 24), "bfloat16", 3e-4), [24], HALF_W), {}),  # the default eps
        ("rms_norm", (X, (24,)), {"eps": np.float32(0.5)}),
        ("layer_norm", (Normal((2, 3, 8)), (3, 8), Normal((3, 8))), {}),
        ("layer_norm", (W, (24,)), {"bias": None, "eps": 0.5}),
        ("softmax", (HALF_X,), {"dim": 1, "dtype": torch.bfloat16}),
        ("softmax", (HALF_X, -1), {"dtype": torch.float32}),
        ("softmax", (Normal((3, 301), "float16"), -1), {"dtype": torch.float32}),
        ("cross_entropy", (HALF_X, LABELS), {"reduction": "none"}),
        ("cross_entropy", (X, LABELS), {"reduction": "sum"}),
        ("cross_entropy", (X, LABELS.abs() % 24), {"ignore_index": np.int64(1)}),
    ],
)
def test_the_kernels_serve_both_passes(on_device, name, arguments, keywords):
    assert on_device(compare, name, arguments, keywords, "eager") == both_passes(name)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("rms_norm", (Normal((3, 24), "float64"), (24,), Normal((24,), "float64")), {}),
        ("layer_norm", (Normal((0, 24)), (24,), W), {}),
        ("softmax", (X, 0), {}),
        ("softmax", (X, -1), {"dtype": torch.bfloat16}),
        ("cross_entropy", (X, LABELS), {"label_smoothing": 0.1}),
        ("cross_entropy", (X, LABELS, torch.arange(24.0)), {}),
        ("cross_entropy", (X, torch.full((3, 24), 1 / 24)), {}),
        ("cross_entropy", (Normal((1, 24, 3)), LABELS[None]), {}),
    ],
)
def test_torch_serves_what_the_kernels_cannot(on_device, name, arguments, keywords):
    assert on_device(compare, name, arguments, keywords, "eager") == []


@pytest.mark.parametrize("name", CALLS)
def test_torch_serves_a_cpu(name):
    assert compare(name, CALLS[name], {}, "eager", "cpu") == []


def test_a_wrong_shape_gets_torchs_own_error(on_device):
    with pytest.raises(RuntimeError, match="normalized_shape"):
        on_device(compare, "layer_norm", (X, (12,)), {}, "eager")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("layer_norm", (X, (24,), W, W)),
        ("layer_norm", (HALF_X, (24,), W, W)),
        ("layer_norm", (HALF_X, (24,), HALF_W, HALF_W)),
        ("rms_norm", (X, (24,), W)),
        ("rms_norm", (HALF_X, (24,), W, 1e-5)),
        ("rms_norm", (HALF_X, (24,), HALF_W)),
        ("softmax", (HALF_X, -1)),
        ("softmax", (HALF_X, -1, 3, torch.bfloat16)),
        ("cross_entropy", (HALF_X, LABELS)),
    ],
)
@pytest.mark.filterwarnings("ignore:Mismatch dtype between input and weight")
def test_the_kernels_serve_autocast_with_torchs_types(on_device, name, arguments):
    assert on_device(compare, name, arguments, {}, "autocast") == both_passes(name)


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives_are_torchs(on_device, name):
    assert both_passes(name)[0] in on_device(compare, name, CALLS[name], {}, "twice")


def test_function_transforms_go_to_torch(on_device):
    on_device(check_transforms)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_compiles_to_one_graph_that_keeps_the_kernels(on_device, name, backend):
    assert on_device(compare, name, CALLS[name], {}, backend) == both_passes(name)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rmsnorm", (X, W, 1e-5)),
        ("layernorm", (X, W, W, 1e-5)),
        ("softmax", (HALF_X, torch.float32)),
        ("cross_entropy", (HALF_X, LABELS, -100)),
        ("rmsnorm_backward", (X, X, W, 1e-5)),
        ("layernorm_backward", (X, X, W, 1e-5)),
        ("softmax_backward", (X, X, torch.bfloat16)),
        ("cross_entropy_backward", (Normal((3,)), HALF_X, LABELS, -100)),
    ],
)
def test_opcheck_passes(on_device, name, arguments):
    on_device(check_operator, name, arguments)


def test_a_training_step_has_torchs_loss_and_gradients(on_device):
    on_device(check_training_step)


def test_a_module_can_be_traced_by_fx():
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.rand(24))

        def forward(self, x, labels):
            x = nn.layer_norm(nn.rms_norm(x, (24,), self.gain), (24,), self.gain, self.gain)
            return nn.cross_entropy(nn.swiglu(nn.softmax(x, 1), nn.softmax(x, -1)), labels)

    block, x = Block(), torch.randn(3, 24)
    torch.testing.assert_close(torch.fx.symbolic_trace(block)(x, LABELS), block(x, LABELS))
