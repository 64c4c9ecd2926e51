"""Call a function of kernelstudy.nn and its namesake in torch, and compare what they give."""

import copy
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

from kernelstudy import nn
from kernelstudy.nn import library, linear_loss, operators, ragged

ROW_OPERATORS = [
    o
    for o in (*vars(library).values(), *vars(ragged).values())
    if isinstance(o, operators.RowOperator)
]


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
    """The names of the operators that launch their kernels."""
    names, find = [], linear_loss.launcher

    def noting(name, function):
        return lambda *arguments: (names.append(name), function(*arguments))[1]

    def plans_of(operator):
        make_plan = operator._new_plan
        return lambda *arguments: noting(operator.name, make_plan(*arguments))

    with ExitStack() as stack, np.errstate(all="ignore"):
        for operator in ROW_OPERATORS:
            fresh = {"_plans": {}, "_last": operators.NOTHING_KEPT, "_new_plan": plans_of(operator)}
            stack.enter_context(mock.patch.multiple(operator, **fresh))
        stack.enter_context(
            mock.patch.object(
                linear_loss, "launcher", lambda name: noting(name.partition(":")[2], find(name))
            )
        )
        yield names


def _leaves(arguments):
    return [a for a in arguments if isinstance(a, torch.Tensor) and a.requires_grad]


def _uneven(tensor):
    """A softmax's gradient is all cancellation if its rows are weighed evenly."""
    places = torch.arange(tensor.numel(), device=tensor.device)
    return (places % 1009).cos().view(tensor.shape).to(tensor.dtype)


def results(function, arguments, keywords, order=1):
    found = [function(*arguments, **keywords)]
    for remaining in reversed(range(order)):
        total = sum((r * _uneven(r) + r * r).sum() for r in found[-len(arguments) :])
        found += torch.autograd.grad(
            total, _leaves(arguments), create_graph=remaining > 0, materialize_grads=True
        )
    return found


def assert_alike(ours, theirs, computed_in=None):
    # The kernels' own tests bound each element. These tell a wrong argument or formula.
    dtypes = [computed_in] if computed_in else [tensor.dtype for tensor in theirs]
    tolerance = 32 * max(torch.finfo(t).eps / (8 if t.itemsize == 2 else 1) for t in dtypes)
    for got, wanted in zip(ours, theirs, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert (got - wanted).double().norm() <= tolerance * wanted.double().norm()


def _row_by_row(function):
    def ragged_function(values, offsets, *scalars):
        before, *rows, after = values.tensor_split(offsets.tolist())
        with torch.autocast(values.device.type, enabled=False):
            rows = [function(row, *scalars) for row in rows if len(row)]
        return torch.cat([before * 0, *rows, after * 0])

    return ragged_function


_NOT_IN_TORCH = {
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "ragged_softmax": _row_by_row(lambda row: row.softmax(0)),
    "ragged_rmsnorm": _row_by_row(
        lambda row, eps=1e-5: functional.rms_norm(row, row.shape, eps=eps)
    ),
}


def compare(name, arguments, keywords, mode, device):
    """Gives the launchers that served the call."""
    arguments, ours = make(arguments, device), getattr(nn, name)
    order = 2 if mode == "twice" else 1
    if mode in ("aot_eager", "inductor"):
        torch.compiler.reset()
        ours = torch.compile(ours, backend=mode, fullgraph=True, dynamic=True)
    with torch.autocast(device, torch.bfloat16, enabled=mode == "autocast"), launched() as names:
        got = results(ours, arguments, keywords, order)
        theirs = _NOT_IN_TORCH.get(name) or getattr(functional, name)
        assert_alike(got, results(theirs, arguments, keywords, order))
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
        assert_alike(step(nn), step(functional))
    assert len(set(names)) == 8
