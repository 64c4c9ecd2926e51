"""Hold nn.linear_cross_entropy against a linear layer and a cross-entropy."""

import sys
from contextlib import nullcontext
from unittest import mock

import torch
from nn.nn_checks import Normal, assert_alike, launched, make, results
from torch.nn import functional

from kernelstudy import nn
from kernelstudy.nn.launchers import launcher


def ours(x, w, labels, b=None, **keywords):
    return nn.linear_cross_entropy(x, w, labels, linear_bias=b, **keywords)


def written_out(x, w, labels, b=None, **keywords):
    return functional.cross_entropy(functional.linear(x, w, b), labels, **keywords)


def arguments_of(count=7, features=16, classes=67, dtype="float32", bias=False):
    labels = (torch.arange(count) * 11 - 1) % classes
    labels[1::5] = -100
    w = Normal((classes, features), dtype, features**-0.5)
    return Normal((count, features), dtype), w, labels, Normal((classes,), dtype) if bias else None


def in_chunks(rows):
    file = sys.modules[launcher("linear_cross_entropy:linear_losses").__module__]
    return mock.patch.object(file, "_chunk_rows", lambda *_: rows) if rows else nullcontext()


def compare(arguments, keywords, mode, chunk, device):
    """Gives the kernels' functions that served the call."""
    arguments, function = make(arguments, device), ours
    order = 2 if mode == "twice" else 1
    if mode in ("aot_eager", "inductor"):
        torch.compiler.reset()
        function = torch.compile(ours, backend=mode, fullgraph=True, dynamic=True)
    autocast = torch.autocast(device, torch.bfloat16, enabled=mode == "autocast")
    with autocast, in_chunks(chunk), launched() as names:
        got = results(function, arguments, keywords, order)
        wanted = results(written_out, arguments, keywords, order)
    assert_alike(got, wanted, torch.bfloat16 if mode == "autocast" else None)
    return names


def check_frozen(place, device):
    arguments = make(arguments_of(bias=True), device)
    arguments[place].requires_grad_(False)
    with launched():
        assert_alike(results(ours, arguments, {}), results(written_out, arguments, {}))


def check_second_backward(device):
    x, w, labels, _ = make(arguments_of(), device)
    wanted = torch.autograd.grad(written_out(x, w, labels), (x, w))
    with launched():
        loss = ours(x, w, labels)
        first = torch.autograd.grad(3 * loss, (x, w), retain_graph=True)
        second = torch.autograd.grad(5 * loss, (x, w))
    assert_alike([*first, *second], [factor * g for factor in (3, 5) for g in wanted])


def check_all_ignored(device):
    x, w, labels, _ = make(arguments_of(), device)
    with launched():
        loss = ours(x, w, torch.full_like(labels, -100))
        assert loss.isnan()
        assert not any(g.any() for g in torch.autograd.grad(loss, (x, w)))


def check_unknown_labels(device):
    """Label 70 is a column of the padded logits, and no class."""
    x, w, _, _ = make(arguments_of(count=4), device)
    labels = torch.tensor([70, 66, -1, 2**32], device=device)
    with launched():
        losses = ours(x, w, labels, reduction="none")
        (dx,) = torch.autograd.grad(losses.sum(), x)
    assert losses.isnan().tolist() == dx.isnan().any(1).tolist() == [True, False, True, True]


def check_loss_scaling(device):
    """Unscaled, these gradients of the logits would be among float16's subnormal numbers."""
    x, w, labels, _ = make(arguments_of(40, 16, 3000, "float16"), device)
    labels[:] = 0
    with launched():
        (dw,) = torch.autograd.grad(ours(x, w, labels).float() * 4096, w)
    (wanted,) = torch.autograd.grad(written_out(x.float(), w.float(), labels) * 4096, w)
    assert (dw - wanted)[1:].float().norm() < 2e-3 * wanted[1:].float().norm()


def error_of_dw(chunk, device):
    x, w, labels, _ = make(arguments_of(64, 16, 67, "bfloat16"), device)
    with in_chunks(chunk), launched():
        (dw,) = torch.autograd.grad(ours(x, w, labels), w)
    wide = w.detach().double().requires_grad_()
    (exact,) = torch.autograd.grad(written_out(x.double(), wide, labels), wide)
    return float((dw - exact).norm())
