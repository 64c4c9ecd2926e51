"""The textbook gradients of GELU, SiLU and Mish pass the measured bound of torch's own."""

import math
from functools import partial

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402

from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402

tanh_gelu = partial(F.gelu, approximate="tanh")


def tanh_of_sigmoid(x):
    return 2 * (2 * x).sigmoid() - 1


def gelu_slope(x, tanh=torch.tanh, cubic=0.044715):
    k = math.sqrt(2 / math.pi)
    t = tanh(k * (x + cubic * x**3))
    return (1 + t) / 2 + x / 2 * (1 - t * t) * k * (1 + 3 * cubic * x * x)


def silu_slope(x):
    s = 1 / (1 + (-x).exp())
    return s + x * s * (1 - s)


def mish_slope(x, tanh=torch.tanh):
    t = tanh(F.softplus(x))
    return t + x * (1 - t * t) * x.sigmoid()


def excess(activation, slope, scale):
    """The largest error of `dy * slope(x)`, in units of the bound of the activation's gradient."""
    torch.manual_seed(0)
    x, dy = scale * torch.randn(500, 1024), torch.randn(500, 1024)

    def gradient(x, dy):
        return torch.autograd.grad(activation(x.requires_grad_()), x, dy)

    (measured,) = of_torch.measure(gradient, Call([x.clone(), dy]))
    return ((dy * slope(x) - measured.exact).abs() / measured.bound.clamp(min=1e-300)).max()


@pytest.mark.parametrize("scale", [1, 4, 30])
@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        (tanh_gelu, gelu_slope),
        (tanh_gelu, partial(gelu_slope, tanh=tanh_of_sigmoid)),
        (F.silu, silu_slope),
        (F.mish, mish_slope),
        (F.mish, partial(mish_slope, tanh=tanh_of_sigmoid)),
        (torch.tanh, lambda x: 1 - tanh_of_sigmoid(x) ** 2),
    ],
)
def test_a_textbook_gradient_passes(activation, slope, scale):
    assert excess(activation, slope, scale) <= 1


@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        (F.gelu, gelu_slope),
        (tanh_gelu, partial(gelu_slope, cubic=0.0447)),
        (F.silu, lambda x: silu_slope(x).half().float()),
        (F.mish, partial(mish_slope, tanh=lambda x: x.tanh().half().float())),
    ],
)
def test_a_nearby_fault_fails(activation, slope):
    assert excess(activation, slope, 1) > 2
