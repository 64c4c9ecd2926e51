"""Run a training kernel and its backward pass, and check both against float64."""

import math

import numpy as np
import pytest
import torch
from shipped_kernels.triton.training_bounds import error, expected
from shipped_kernels.triton.triton_checks import among_nans, launcher


def _harden(x, op):
    """Each row becomes another kind of hard input."""
    x[0::8] *= 100
    x[1::8] *= 1e-3
    x[2::8] += 1000
    x[3::8] -= 1000
    x[4::8] = 0 if op == "rmsnorm" else 3
    x[5::8, 0] = x[6::8, -1] = 200
    if op in ("softmax", "masked_softmax", "cross_entropy"):
        x[7::8, 1::2] = -math.inf


def draw(trial, device):
    """The output's gradient, and the inputs, among NaNs unless the layout is `bare`."""
    rng, (count, width) = torch.Generator().manual_seed(1), trial.shape

    def place(values, dtype=trial.dtype):
        dtype = getattr(torch, dtype)
        if trial.layout == "bare":
            return values.to(device, dtype)
        return among_nans(values.shape, dtype, device, trial.layout)[1].copy_(values)

    def normal(*shape):
        return torch.randn(shape, generator=rng)

    x = normal(count, width)
    if trial.hard:
        _harden(x, trial.op)
    if trial.op == "cross_entropy":
        labels = torch.randint(0, width, (count,), generator=rng)
        labels[0::5], labels[1::5], labels[2::5], labels[7::8] = width - 1, -100, 0, 0
        return place(normal(count), "float32"), [place(x), labels.to(device)]
    others = {
        "rmsnorm": [(width,)],
        "layernorm": [(width,), (width,)],
        "swiglu": [trial.shape],
        "add_rmsnorm": [trial.shape, (width,)],
    }
    inputs = [x, *(normal(*shape) for shape in others.get(trial.op, []))]
    return place(normal(count, width)), [place(tensor) for tensor in inputs]


def differentiate(op, dy, inputs, **params):
    """The output, and each float input's gradient."""
    inputs = [t.detach().requires_grad_(t.is_floating_point()) for t in inputs]
    with np.errstate(all="ignore"):
        output = launcher(op)(*inputs, **params)
        return output, *torch.autograd.grad(output, [t for t in inputs if t.requires_grad], dy)


def _assert_right(trial, results, references):
    errors = [error(got, *exact) for got, exact in zip(results, references, strict=True)]
    assert max(errors) <= 1, f"{trial}: its results err by {errors} of their bounds"


def _scalars(trial):
    return {name: value for name, value in trial.params.items() if name == "eps"}


def check_gradients(trial, device):
    dy, inputs = draw(trial, device)
    results = differentiate(trial.op, dy, inputs, **trial.params)
    assert {gradient.dtype for gradient in results[1:]} == {inputs[0].dtype}
    _assert_right(trial, results, expected(trial.op, dy, inputs, **_scalars(trial)))


def check_repeats(trial, times, device):
    dy, inputs = draw(trial, device)
    first = differentiate(trial.op, dy, inputs)
    for _ in range(times):
        assert all(map(torch.equal, first, differentiate(trial.op, dy, inputs)))


def _guarded(like, dtype=None):
    buffer, view = among_nans(like.shape, dtype or like.dtype, like.device)
    return lambda: buffer.isnan().sum() == len(buffer) - view.numel(), view


def check_loss_and_gradient(trial, device):
    dloss, inputs = draw(trial, device)
    (loss_intact, loss), (dx_intact, dx) = _guarded(dloss), _guarded(inputs[0])
    with np.errstate(all="ignore"):
        results = launcher("cross_entropy_grad")(*inputs, out=(loss, dx))
    _assert_right(trial, (loss, dx), expected("cross_entropy", torch.ones_like(dloss), inputs))
    assert results[0] is loss and results[1] is dx
    assert loss_intact() and dx_intact()


def check_odd_labels(device):
    x = torch.randn(5, 67, generator=torch.Generator().manual_seed(1)).to(device)
    x[4] = -math.inf
    labels = torch.tensor([67, -1, 2**32 + 3, 5, 7], device=device)
    with np.errstate(all="ignore"):
        loss, dx = launcher("cross_entropy_grad")(x, labels, ignore_index=7)
    assert loss[:3].isnan().all() and dx[:3].isnan().all()
    assert loss[3] > 0 > dx[3, 5]
    assert loss[4] == 0 and (dx[4] == 0).all()


def check_add_rmsnorm(trial, device):
    dy, (x, residual, w) = draw(trial, device)
    total, before = x.cpu().double() + residual.cpu().double(), x.clone()
    intact, out = _guarded(x)
    with np.errstate(all="ignore"):
        assert launcher("add_rmsnorm")(x, residual, w, out=out, **trial.params) is out
    normalized = expected("rmsnorm", dy, [total, w], **_scalars(trial))[0]
    _assert_right(trial, (out, residual), (normalized, (total, 0)))
    assert intact() and torch.equal(x, before)


def check_add_rmsnorm_gradients(trial, device):
    """The new residual is used again, so its gradient joins the norm's."""
    dy, leaves = draw(trial, device)
    x, old, w = (leaf.requires_grad_() for leaf in leaves)
    residual, dsum = old.clone(), dy.flip(0)
    with np.errstate(all="ignore"):
        out = launcher("add_rmsnorm")(x, residual, w)
        results = torch.autograd.grad((out, residual), leaves, (dy, dsum))
    _, (dx, scale), dw = expected("rmsnorm", dy, [residual, w])
    both = (dx + dsum.cpu(), scale)
    _assert_right(trial, results, (both, both, dw))


def check_tracking(trial, device):
    """Only a call that asks for a gradient has a history, and `out` is filled without a copy."""
    dy, inputs = draw(trial, device)
    run, out = launcher(trial.op), torch.empty_like(dy)
    with np.errstate(all="ignore"):
        assert run(*inputs).grad_fn is None
        for _ in range(2):
            results = differentiate(trial.op, dy, inputs, out=out)
        assert results[0].data_ptr() == out.data_ptr()
        _assert_right(trial, results, expected(trial.op, dy, inputs))
        inputs[0].requires_grad_()
        with torch.no_grad():
            assert run(*inputs, out=out) is out
        (dx,) = torch.autograd.grad(run(*inputs), inputs[0], dy.requires_grad_(), create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dx.sum().backward()
