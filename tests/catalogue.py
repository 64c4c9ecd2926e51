"""Operators of many kinds, as torch functions, and right and wrong ways to compute them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from operatorkit import wrong_elements
from torch.utils._python_dispatch import TorchDispatchMode

from kernelstudy.method.seeded import values
from kernelstudy.model.dtypes import narrowed, numpy_dtype
from kernelstudy.oracle.measured.call import Call

aten = torch.ops.aten
FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Labels:
    count: int
    high: int


@dataclass(frozen=True)
class Entry:
    function: Callable
    inputs: tuple  # shapes, Labels and scalars
    long_sum: bool = False  # its result is a sum long enough for a 16-bit accumulator to show
    mutated: tuple[int, ...] = ()

    def call(self, dtype, seed=0):
        return Call([_made(x, dtype, seed, i) for i, x in enumerate(self.inputs)], self.mutated)


def normal(shape, dtype, *key):
    return (
        values("float32", range(math.prod(shape)), *key).reshape(shape).astype(numpy_dtype(dtype))
    )


def _made(given, dtype, *key):
    if isinstance(given, Labels):
        return (np.abs(normal((given.count,), "float64", *key)) * 1e6).astype(np.int64) % given.high
    return normal(given, dtype, *key) if isinstance(given, tuple) else given


def llama_norm(x, w):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def written_softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def rotary(x):
    half = x.shape[-1] // 2
    angle = torch.arange(x.shape[0])[:, None] * 1e4 ** (-torch.arange(half) / half)
    cos, sin, (a, b) = angle.cos().to(x.dtype), angle.sin().to(x.dtype), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def fused_residual(x, residual, w):
    residual += x
    return llama_norm(residual, w)


def adam(p, g, m, v, rate):
    m.lerp_(g, 0.1)
    v.abs_().mul_(0.99).addcmul_(g, g, value=0.01)
    p.addcdiv_(m, v.sqrt() + 1e-3, value=-rate)


def gradient_of(function):
    def gradients(*given):
        return torch.func.vjp(function, *given[:-1])[1](given[-1])

    return gradients


def int8_rows(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).round().to(torch.int8), scale


def fp8_rows(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def block(x, qkv, up, down):
    q, k, v = (F.layer_norm(x, x.shape[-1:]) @ qkv / 8).chunk(3, -1)
    x = x + torch.softmax(q @ k.mT / 8, -1) @ v
    return x + F.gelu(F.layer_norm(x, x.shape[-1:]) @ up / 8) @ down / 11


def routed(x, gate):
    weights, experts = torch.softmax((x @ gate).float() / 8, -1).topk(2)
    return weights / weights.sum(-1, keepdim=True), experts


X, W, LONG = (24, 257), (257,), (24, 4096)
HEADS = (1, 2, 48, 32)

TUNED = {
    "sigmoid": Entry(torch.sigmoid, (X,)),
    "gelu": Entry(F.gelu, (X,)),
    "elu": Entry(F.elu, (X,)),
    "swiglu": Entry(lambda x, u: F.silu(x) * u, (X, X)),
    "written_gelu": Entry(
        lambda x: x / 2 * (1 + torch.tanh(0.79788 * (x + 0.044715 * x**3))), (X,)
    ),
    "rotary": Entry(rotary, ((96, 64),)),
    "sum": Entry(lambda x: x.sum(-1), (LONG,), True),
    "mean_square": Entry(lambda x, y: ((x - y) ** 2).mean(), (LONG, LONG), True),
    "cumsum": Entry(lambda x: x.cumsum(-1), ((4, 4096),), True),
    "logsumexp": Entry(lambda x: x.logsumexp(-1), (X,)),
    "softmax": Entry(lambda x: x.softmax(-1), (X,)),
    "written_softmax": Entry(written_softmax, ((4, 4096),), True),
    "layer_norm": Entry(lambda x, w, b: F.layer_norm(x, w.shape, w, b), (X, W, W)),
    "llama_norm": Entry(llama_norm, ((4, 4096), (4096,)), True),
    "matmul": Entry(torch.matmul, ((16, 2048), (2048, 16)), True),
    "linear_relu": Entry(lambda x, w, b: F.relu(x @ w + b), (X, (257, 64), (64,))),
    "lower_gram": Entry(lambda x: (x @ x.T).tril(), (X,)),
    "conv": Entry(lambda x, w: F.conv2d(x, w, padding=1), ((2, 8, 12, 12), (8, 8, 3, 3))),
    "attention": Entry(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), (HEADS,) * 3
    ),
    "block": Entry(block, ((32, 64), (64, 192), (64, 128), (128, 64))),
    "cross_entropy": Entry(
        lambda x, y: F.cross_entropy(x.float(), y, reduction="none"), (X, Labels(24, 257))
    ),
    "fused_residual": Entry(fused_residual, (X, X, W), mutated=(1,)),
    "adam": Entry(adam, (X, X, X, X, 0.1), mutated=(0, 2, 3)),
    "norm_backward": Entry(gradient_of(llama_norm), (X, W, X)),
    "relu_backward": Entry(
        gradient_of(lambda x, w, b: F.relu(x @ w + b)), (X, (257, 64), (64,), (24, 64))
    ),
    "int8_rows": Entry(int8_rows, (X,)),
    "fp8_rows": Entry(fp8_rows, (X,)),
    "routed": Entry(routed, ((48, 64), (64, 8))),
}

# These took no part in choosing the bound's form or its constants.
HELD_OUT = {
    "mish": Entry(F.mish, (X,)),
    "softcap": Entry(lambda x: 30 * torch.tanh(x / 30), (X,)),
    "variance": Entry(lambda x: x.var(0), ((300, 40),)),
    "cosine": Entry(F.cosine_similarity, (X, X)),
    "group_norm": Entry(lambda x, w, b: F.group_norm(x, 2, w, b), ((3, 8, 9, 9), (8,), (8,))),
    "pooled": Entry(lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 3), ((2, 4, 24, 24),)),
    "kl": Entry(
        lambda x, y: (y.softmax(-1) * (y.log_softmax(-1) - x.log_softmax(-1))).sum(-1), (X, X)
    ),
    "bag": Entry(lambda t, i: t[i].view(8, 2048, -1).sum(1), ((500, 8), Labels(16384, 500)), True),
    "gated_mlp": Entry(
        lambda x, a, b, c: (F.silu(x @ a / 8) * (x @ b / 8)) @ c,
        ((24, 64), (64, 96), (64, 96), (96, 64)),
    ),
    "softmax_backward": Entry(gradient_of(lambda x: x.softmax(-1)), (X, X)),
    "layer_norm_backward": Entry(
        gradient_of(lambda x, w, b: F.layer_norm(x, w.shape, w, b)), (X, W, W, X)
    ),
    "nearest": Entry(lambda x, c: ((x[:, None] - c) ** 2).sum(-1).argmin(1), ((200, 16), (12, 16))),
}
CATALOGUE = TUNED | HELD_OUT


class Looping(TorchDispatchMode):
    """Sums and matrix products as plain loops, last term first, in an accumulator's type."""

    def __init__(self, accumulator):
        super().__init__()
        self.accumulator = accumulator

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def running(self, terms):
        stored = terms.float().numpy().astype(numpy_dtype(self.accumulator))
        return torch.from_numpy(np.add.accumulate(stored, -1, stored.dtype).astype(np.float32))

    def total(self, terms):
        return self.running(terms.flip(-1))[..., -1]

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, x = func(*args, **(kwargs or {})), args[0] if args else None
        if func in (aten.mm.default, aten.bmm.default):
            looped = self.total(x.float().unsqueeze(-2) * args[1].float().mT.unsqueeze(-3))
        elif func.overloadpacket in (aten.sum, aten.mean) and x.is_floating_point():
            dims = list(args[1]) if len(args) > 1 else list(range(x.ndim))
            terms = x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
            looped = self.total(terms) / (
                terms.shape[-1] if func.overloadpacket is aten.mean else 1
            )
        elif func is aten.cumsum.default:
            looped = self.running(x)
        elif func is aten._softmax.default:
            e = (x.float() - x.float().amax(-1, keepdim=True)).exp()
            looped = e / self.total(e)[..., None]
        else:
            return result
        return looped.reshape(result.shape).to(result.dtype).contiguous()


def looped(function, accumulator):
    def variant(*given):
        with Looping(accumulator):
            return function(*given)

    return variant


def in_float32(entry):
    """As a fused kernel would: nothing is rounded before the end."""

    def variant(*given):
        wide = [x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in given]
        result = entry.function(*wide)
        for place in entry.mutated:
            given[place].copy_(wide[place])
        return result

    return variant


def as_float16(x):
    return x.astype(np.float16).astype(np.float32)


def as_tf32(x):
    """Ten bits of mantissa, cut off as a tensor core cuts them."""
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def degraded(call, narrow):
    floats = call.floats()
    return Call(
        [narrow(x) if i in floats else x for i, x in enumerate(call.arguments)], call.mutated
    )


def passes(measured, results):
    """Each result is first stored in its output's type."""
    return all(
        not wrong_elements(output, narrowed(np.asarray(part), output.dtype))
        for output, part in zip(measured, results, strict=True)
    )
