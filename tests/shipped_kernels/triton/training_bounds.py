"""What the training kernels must give: torch's float64 autograd on the CPU, and a bound.

An element may err by one unit in the last place of its type, and by EPSILONS float32 roundings of
its scale: the size of the terms that make it up, taken without their signs.
"""

import torch
from torch.nn import functional

EPSILONS = 4
EPS = torch.finfo(torch.float32).eps
UNDERFLOW = 1e-34


def _row_mean(x):
    return x.mean(1, keepdim=True)


def _norm_scales(dy, x, w, eps, centred):
    """Of y, dx, dw and db."""
    deviation = x - _row_mean(x) if centred else x
    gain = torch.rsqrt(_row_mean(deviation**2) + eps)
    # The mean's error survives the subtraction.
    z = (deviation.abs() + (_row_mean(x.abs()) if centred else 0)) * gain
    g = (dy * w).abs()
    dx = gain * (g + (_row_mean(g) if centred else 0) + 2 * z * _row_mean(g * z))
    return z * w.abs(), dx, (dy.abs() * z).sum(0), dy.abs().sum(0)


def _rmsnorm(dy, x, w, eps=1e-5):
    return functional.rms_norm(x, w.shape, w, eps), _norm_scales(dy, x, w, eps, False)[:3]


def _layernorm(dy, x, w, b, eps=1e-5):
    y, *gradients = _norm_scales(dy, x, w, eps, True)
    return functional.layer_norm(x, w.shape, w, b, eps), (y + b.abs(), *gradients)


def _probabilities(x):
    """And their scale: exp turns its argument's rounding into relative error."""
    p = x.softmax(1)
    return p, p * (2 + (x.amax(1, keepdim=True) - x).clamp(max=1e3))


def _softmax(dy, x, rounding):
    p, scale = _probabilities(x)
    # The backward pass starts from the output, as rounded to its type.
    saved = scale + rounding(p) / (EPSILONS * EPS)
    terms = saved * (dy.abs() + (p * dy.abs()).sum(1, keepdim=True))
    return p, (scale, terms + p * (saved * dy.abs()).sum(1, keepdim=True))


def _masked_softmax(dy, x, rounding):
    hidden = torch.arange(x.shape[1]) > torch.arange(len(x))[:, None] % x.shape[1]
    return _softmax(dy, x.masked_fill(hidden, -torch.inf), rounding)


def _cross_entropy(dloss, x, labels):
    loss = functional.cross_entropy(x, labels, reduction="none")
    counted = labels >= 0
    scale = _probabilities(x)[1] + (torch.arange(x.shape[1]) == labels[:, None])
    return loss, ((1 + loss) * counted, scale * (dloss.abs() * counted)[:, None])


def _swiglu(dy, x, u):
    sigmoid = x.sigmoid() * (1 + x.abs().clamp(max=1e3))
    slope = sigmoid * (1 + x.abs() * (-x).sigmoid())
    scales = ((x * u).abs() * sigmoid, (dy * u).abs() * slope, (dy * x).abs() * sigmoid)
    return functional.silu(x) * u, scales


def unit(exact, dtype):
    """One unit in the last place."""
    kind = torch.finfo(dtype)
    return 2 ** exact.abs().clamp(min=kind.tiny).log2().floor() * kind.eps


def expected(op, dy, inputs, **scalars):
    """The exact values and the scale of the output, and then of each float input's gradient."""
    dtype, dy = inputs[0].dtype, dy.detach().cpu().double()
    inputs = [tensor.detach().cpu() for tensor in inputs]
    inputs = [t.double().requires_grad_() if t.is_floating_point() else t for t in inputs]
    if op.endswith("softmax"):
        scalars["rounding"] = lambda p: unit(p, dtype)
    output, scales = globals()[f"_{op}"](dy, *inputs, **scalars)
    gradients = torch.autograd.grad(output, [t for t in inputs if t.requires_grad], dy)
    return [(e.detach(), s.detach()) for e, s in zip((output, *gradients), scales, strict=True)]


def error(got, exact, scale):
    """The worst error, as a fraction of its bound."""
    assert got.shape == exact.shape
    bound = unit(exact, got.dtype) + EPSILONS * EPS * scale + UNDERFLOW
    return ((got.detach().cpu().double() - exact).abs() / bound).nan_to_num(torch.inf).max().item()
