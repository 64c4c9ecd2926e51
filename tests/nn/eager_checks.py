"""Calls that meet what an earlier call has left: its plan, its kernel, or its width."""

import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from nn.nn_checks import ROW_OPERATORS, Normal, assert_alike, compare, launched, make, results
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from kernelstudy import nn
from kernelstudy.nn.operators import NOTHING_KEPT


def arguments_of(name, count, width, dtype):
    x, w = Normal((count, width), dtype), Normal((width,), dtype)
    return {
        "rms_norm": (x, (width,), w, 1e-3),
        "layer_norm": (x, (width,), w, w, 1e-3),
        "softmax": (x, -1),
        "cross_entropy": (x, (torch.arange(count) * 7 - 1) % width),
    }[name]


@contextmanager
def after_many_widths():
    """No further width gets a kernel of its own."""
    with ExitStack() as stack:
        for operator in ROW_OPERATORS:
            fresh = {"_exact_widths": 0, "_widths": set(), "_plans": {}, "_last": NOTHING_KEPT}
            stack.enter_context(mock.patch.multiple(operator, **fresh))
        yield


def check_shared_kernels(name, shapes, dtype, device):
    with after_many_widths():
        for shape in shapes:
            assert len(compare(name, arguments_of(name, *shape, dtype), {}, "eager", device)) == 2


def _assert_torchs(name, arguments, keywords):
    """Unlike `compare`, it leaves the plans of earlier calls in place."""
    with np.errstate(all="ignore"):
        ours = results(getattr(nn, name), arguments, keywords)
    theirs = results(getattr(functional, name), arguments, keywords)
    assert_alike(ours, theirs, arguments[0].dtype)


def check_layouts(name, device):
    """All have one shape, so a plan that forgot a stride or an alignment would be used again."""
    x, *others = make(arguments_of(name, 6, 200, "float32"), device)
    wide = torch.randn(6 * 404 + 1, generator=torch.Generator().manual_seed(2)).to(device)
    layouts = [
        x,
        wide[1:1201].view(6, 200),
        wide[:-1].view(6, 404)[:, :200],
        wide[:1218].view(6, 203)[:, :200],
        wide[:-1].view(6, 404)[:, :400:2],
        wide[:1200].view(200, 6).T,
        wide[:200].expand(6, 200),
    ]
    for layout in layouts * 2:
        _assert_torchs(name, [x, *others], {})  # the last call is compared first
        _assert_torchs(name, [layout.detach().requires_grad_(), *others], {})


def check_swiglu_layouts(device):
    """The halves of one projection among them, and as the output's gradient too."""
    (wide,) = make([Normal((2, 3, 402))], device)
    flat = wide.flatten()
    layouts = [
        *wide.chunk(2, -1),
        flat[1:1207].view(2, 3, 201),
        wide[..., ::2],
        flat[:1206].view(3, 2, 201).transpose(0, 1),
        flat[:201].expand(2, 3, 201),
    ]
    for place in range(len(layouts)):
        gate, up, dy = (layouts[place - back] for back in range(3))
        ours, theirs = (
            [y, *torch.autograd.grad(y, (gate, up), dy.detach())]
            for y in (nn.swiglu(gate, up), functional.silu(gate) * up)
        )
        assert_alike(ours, theirs)


def check_swiglu_saves_its_inputs(device):
    inputs, saved = make([Normal((3, 24))] * 2, device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()), id):
        nn.swiglu(*inputs)
    assert saved == [x.data_ptr() for x in inputs]


def check_scalars(device):
    x, shape, w, _ = arguments_of("rms_norm", 3, 24, "float32")
    x, w, labels = make([x, w, torch.arange(3)], device)
    for eps, ignored in ((1e-3, 1), (0.5, 2), (1e-3, 1)):
        _assert_torchs("rms_norm", [x, shape, w], {"eps": eps})
        _assert_torchs("cross_entropy", [x, labels], {"ignore_index": ignored})


def check_settings(name, device):
    """The same tensors, first as they are and then where the call must give something else."""
    x, *others = make(arguments_of(name, 24, 24, "bfloat16"), device)
    _assert_torchs(name, [x, *others], {})
    with torch.autocast(device, torch.bfloat16):
        _assert_torchs(name, [x, *others], {})
    with torch.no_grad(), np.errstate(all="ignore"):
        assert not getattr(nn, name)(x, *others).requires_grad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        assert forward_ad.unpack_dual(getattr(nn, name)(dual, *others)).tangent is not None
    if name == "softmax":
        _assert_torchs(name, [x, 0], {})


def check_constant_rows(width, dtype, device):
    limits = torch.finfo(dtype := getattr(torch, dtype))
    values = torch.tensor([limits.min, limits.max, limits.max / 77, 1000.1, 0.3, 0])
    x = values[:, None].repeat(1, width).to(device, dtype).requires_grad_()
    w, b, dy = make([Normal((width,)), Normal((width,)), Normal(x.shape)], device)
    w, b, dy = w.to(dtype), b.to(dtype), dy.detach().to(dtype)
    with launched() as names:
        y = nn.layer_norm(x, (width,), w, b)
        dx, dw = torch.autograd.grad(y, (x, w), dy)
    assert names == ["layernorm", "layernorm_backward"]
    assert torch.equal(y, b.expand_as(y))
    assert not dw.any()
    g = dy.double() * w.double()
    assert_alike([dx], [((g - g.mean(1, keepdim=True)) / math.sqrt(1e-5)).to(dtype)])


def dispatched(is_watched, device):
    """Which of our operators pass through torch's dispatcher, in both passes."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    arguments = make(arguments_of("rms_norm", 3, 24, "float32"), device)
    with ExitStack() as stack:
        profile = stack.enter_context(torch.autograd.profiler.profile())
        names = stack.enter_context(launched())
        if is_watched:
            stack.enter_context(Watch())
        nn.rms_norm(*arguments).sum().backward()
    assert names == ["rmsnorm", "rmsnorm_backward"]
    return {e.name for e in profile.function_events if e.name.startswith("kernelstudy::")}


def check_batched_gradients(device):
    (x,) = make([Normal((3, 24))], device)
    seeds = torch.randn(2, 3, 24, generator=torch.Generator().manual_seed(2)).to(device)
    with np.errstate(all="ignore"):
        ours, theirs = (
            torch.autograd.grad(module.softmax(x, -1), x, seeds, is_grads_batched=True)
            for module in (nn, functional)
        )
    assert_alike(ours, theirs)


def check_zero_gradient(device):
    """Autograd gives the gradient of a sign as zeros that have no memory."""
    (x,) = make([Normal((3, 24))], device)
    with launched():
        (dx,) = torch.autograd.grad(nn.softmax(x, -1).sgn().sum(), x)
    assert not dx.any()


def check_recorded(device):
    """A graph that missed the launch would return the memory that was allocated for it."""
    x, other = (t.detach() for t in make([Normal((3, 24))] * 2, device))

    def function(x):
        return nn.softmax(x, -1)

    with launched():
        function(x)
        graphs = [make_fx(function, pre_dispatch=early)(x) for early in (False, True)]
        for graph in (*graphs, torch.jit.trace(function, x)):
            assert_alike([graph(other)], [functional.softmax(other, -1)])


def call_operator(name, arguments, device):
    getattr(torch.ops.kernelstudy, name)(*make(arguments, device))
