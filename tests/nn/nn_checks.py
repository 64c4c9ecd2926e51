"""Call a function of kernelstudy.nn and its namesake in torch, and compare what they give."""

import copy
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

from kernelstudy import nn
from kernelstudy.nn import library


class Normal(NamedTuple):
    """Stands for a tensor of seeded values that asks for its gradient."""

    shape: tuple
    dtype: str = "float32"
    scale: float = 1.0


def make(arguments, device):
    rng = torch.Generator().manual_seed(1)

    def one(argument):
        if not isinstance(argument, Normal):
            return argument.to(device) if isinstance(argument, torch.Tensor) else argument
        values = torch.randn(argument.shape, generator=rng) * argument.scale
        return values.to(device, getattr(torch, argument.dtype)).requires_grad_()

    return [one(argument) for argument in arguments]


@contextmanager
def launched():
    """The names of the launchers that are called."""
    names, find = [], library.launcher

    def record(name):
        names.append(name)
        return find(name)

    with mock.patch.object(library, "launcher", record), np.errstate(all="ignore"):
        yield names


def _leaves(arguments):
    return [a for a in arguments if isinstance(a, torch.Tensor) and a.requires_grad]


def _results(function, arguments, keywords, order=1):
    results = [function(*arguments, **keywords)]
    for remaining in reversed(range(order)):
        total = sum((r * r.detach().cos() + r * r).sum() for r in results[-len(arguments) :])
        results += torch.autograd.grad(
            total, _leaves(arguments), create_graph=remaining > 0, materialize_grads=True
        )
    return results


def _assert_alike(ours, theirs):
    # The kernels' own tests bound each element. These tell a wrong argument or formula.
    tolerance = 32 * max(
        torch.finfo(tensor.dtype).eps / (8 if tensor.itemsize == 2 else 1) for tensor in theirs
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert (got - wanted).double().norm() <= tolerance * wanted.double().norm()


def compare(name, arguments, keywords, mode, device):
    """Gives the launchers that served the call."""
    arguments, ours = make(arguments, device), getattr(nn, name)
    order = 2 if mode == "twice" else 1
    if mode in ("aot_eager", "inductor"):
        torch.compiler.reset()
        ours = torch.compile(ours, backend=mode, fullgraph=True, dynamic=True)
    with torch.autocast(device, torch.bfloat16, enabled=mode == "autocast"), launched() as names:
        got = _results(ours, arguments, keywords, order)
        _assert_alike(got, _results(getattr(functional, name), arguments, keywords, order))
    return names


def check_operator(name, arguments, device):
    arguments = make(arguments, device)
    if name.endswith("_backward"):
        arguments = [a.detach() if isinstance(a, torch.Tensor) else a for a in arguments]
    with launched() as names:
        outcomes = torch.library.opcheck(getattr(torch.ops.kernelstudy, name), arguments)
    assert set(outcomes.values()) == {"SUCCESS"}
    assert name in names


def check_transforms(device):
    x = make([Normal((3, 16))], device)[0].detach()
    for transform in (torch.func.jacrev, torch.func.jacfwd, torch.func.vmap):
        ours = transform(lambda t: nn.softmax(t, -1))(x)
        assert torch.equal(ours, transform(lambda t: functional.softmax(t, -1))(x))


def check_training_step(device):
    """A small model whose norms, attention and loss are all replaced."""
    torch.manual_seed(1)
    layers = [torch.nn.Embedding(67, 32), torch.nn.LayerNorm(32), torch.nn.RMSNorm(32)]
    model = torch.nn.ModuleList([*layers, torch.nn.Linear(32, 67)]).to(device)
    tokens = torch.randint(0, 67, (2, 9), device=device)

    def step(functions):
        embedding, first, last, head = own = copy.deepcopy(model)
        x = embedding(tokens[:, :-1])
        h = functions.layer_norm(x, (32,), first.weight, first.bias)
        x = x + functions.softmax(h @ h.mT / 32, -1) @ h
        logits = head(functions.rms_norm(x, (32,), last.weight))
        loss = functions.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        return loss, *torch.autograd.grad(loss, list(own.parameters()))

    with launched() as names:
        _assert_alike(step(nn), step(functional))
    assert len(set(names)) == 8
