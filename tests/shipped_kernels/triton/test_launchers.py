"""What a launcher refuses, or finishes, before any kernel starts."""

import math

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from shipped_kernels.triton.triton_checks import launcher

X, W, LABELS = torch.zeros(2, 8), torch.zeros(8), torch.tensor([0, 1])


def heads(count, length, width=8):
    return torch.zeros(1, count, length, width)


@pytest.mark.parametrize(
    ("op", "inputs", "params", "message"),
    [
        ("rmsnorm", (X, W), {"contiguous": "yes"}, "contiguous must be true or false"),
        ("rmsnorm", (X, W[:7]), {}, r"w must have the shape \(8,\)"),
        ("rmsnorm", (X, W.half()), {}, "w must be torch.float32"),
        ("layernorm", (X, W, X), {}, "b must have the shape"),
        ("rmsnorm", (X, W), {"eps": -1.0}, "eps must be a number that is not negative"),
        ("layernorm", (X, W, W), {"eps": "1e-5"}, "eps must be a number"),
        ("add_rmsnorm", (X, X[:1], W), {}, "residual must have the shape"),
        ("add_rmsnorm", (X, X.clone(), W), {"eps": math.nan}, "eps must be a number"),
        ("rmsnorm_backward", (X.half(), X, W), {}, "dy must be torch.float32"),
        ("cross_entropy", (X, LABELS.int()), {}, "labels must be torch.int64"),
        ("cross_entropy", (X, LABELS[:1]), {}, r"labels must have the shape \(2,\)"),
        ("cross_entropy", (X[:, :0], LABELS), {}, "at least one column"),
        ("cross_entropy", (X, LABELS), {"ignore_index": None}, "ignore_index must be an integer"),
        ("cross_entropy", (X.half(), LABELS), {"out": W[:2].half()}, "out must be torch.float32"),
        ("cross_entropy_grad", (X, LABELS), {"out": X}, "out must be a pair"),
        ("linear_cross_entropy", (X, X[:, :7], LABELS), {}, "w must have the shape"),
        ("linear_cross_entropy", (X, X, LABELS[:1]), {}, "labels must have the shape"),
        ("linear_cross_entropy", (X, X, LABELS), {"chunk": 0}, "chunk must be a positive"),
        ("softmax", (X.double(),), {}, "x must be float32, float16 or bfloat16"),
        ("softmax", (W,), {}, "x must have 2 dimensions"),
        ("softmax", (X,), {"form": "online"}, "form must be one of registers"),
        ("softmax", (X,), {"tile": 100}, "tile must be a power of two"),
        ("softmax", (X,), {"out": torch.zeros(8, 2).T}, "out must be contiguous"),
        ("masked_softmax", (X,), {"out": X[:1]}, "out must have the shape"),
        ("rope", (X[:, :7], X[:, :3], X[:, :3]), {}, "width must be even"),
        ("rope", (X, X, X), {}, "cos must have the shape"),
        ("add_gelu", (X, X), {"BLOCK_SIZE": 0}, "BLOCK_SIZE must be a power of two"),
        ("add_gelu", (X, X), {"num_warps": 64}, "num_warps must be a power of two from 1 to 32"),
        ("swiglu", (X, X[:1]), {}, "second input must have the shape"),
        ("attention", (heads(3, 2), heads(2, 2), heads(2, 2)), {}, "must divide"),
        ("attention", (heads(1, 3), heads(1, 2), heads(1, 2)), {}, "sees no key"),
    ],
)
def test_a_bad_argument_is_named(op, inputs, params, message):
    with pytest.raises(ValueError, match=message):
        launcher(op)(*inputs, **params)


def test_a_row_too_wide_for_registers_is_declined():
    with pytest.raises(NotImplementedError, match="cannot hold a row of 131073"):
        launcher("softmax")(torch.zeros(1, 131073), form="registers")


def test_a_head_too_wide_for_registers_is_declined():
    with pytest.raises(NotImplementedError, match="wider than 256"):
        launcher("attention")(*[heads(1, 1, 257)] * 3)


@pytest.mark.parametrize("shape", [(0, 8), (2, 0)])
def test_an_empty_input_gives_an_empty_output(shape):
    x = torch.zeros(shape)
    assert launcher("softmax")(x).shape == shape
    assert launcher("rmsnorm")(x, torch.zeros(shape[1])).shape == shape
    assert launcher("add_gelu")(x, x).shape == shape
    dx, dw, db = launcher("layernorm_backward")(x, x, torch.ones(shape[1]))
    assert dx.shape == shape
    assert dw.tolist() == db.tolist() == [0] * shape[1]
