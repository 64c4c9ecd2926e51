"""The kernels as `torch.ops.kernelstudy`: operators on matrices, for autograd and torch.compile.

The backward kernels have no derivatives of their own, so torch finds a gradient that is to be
differentiated again, as with `create_graph=True`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelstudy.nn.launchers import launcher

_LIBRARY = torch.library.Library("kernelstudy", "DEF")
OPS = torch.ops.kernelstudy


def _define(schema: str, outputs: Callable[..., Any], keyword: str | None = None) -> None:
    """`outputs` allocates them. The launcher takes the schema's last argument as `keyword`."""
    name = schema.partition("(")[0]

    def run(*arguments: Any) -> Any:
        params = {keyword: arguments[-1]} if keyword else {}
        tensors = arguments[: len(arguments) - len(params)]
        with torch.cuda.device(tensors[0].get_device()):
            return launcher(name)(*tensors, **params)

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"kernelstudy::{name}", outputs, lib=_LIBRARY)


def _like(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


_define("rmsnorm(Tensor x, Tensor w, float eps) -> Tensor", _like, "eps")
_define("layernorm(Tensor x, Tensor w, Tensor b, float eps) -> Tensor", _like, "eps")
_define("softmax(Tensor x) -> Tensor", _like)
_define(
    "cross_entropy(Tensor x, Tensor labels, int ignore_index) -> Tensor",
    lambda x, *_: x.new_empty(x.shape[:1], dtype=torch.float32),
    "ignore_index",
)
_define(
    "rmsnorm_backward(Tensor dy, Tensor x, Tensor w, float eps) -> (Tensor, Tensor)",
    lambda dy, x, w, eps: (_like(x), _like(w)),
    "eps",
)
_define(
    "layernorm_backward(Tensor dy, Tensor x, Tensor w, float eps) -> (Tensor, Tensor, Tensor)",
    lambda dy, x, w, eps: (_like(x), _like(w), _like(w)),
    "eps",
)
_define("softmax_backward(Tensor dy, Tensor y) -> Tensor", _like)
_define(
    "cross_entropy_backward(Tensor dloss, Tensor x, Tensor labels, int ignore_index) -> Tensor",
    lambda dloss, x, *_: _like(x),
    "ignore_index",
)


def _save_two_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.scalar = inputs[-1]


def _save_output(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)


def _by_torch(output: Tensor, gradient: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, gradient, create_graph=True) if wanted else ())
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


def _aliases(ctx: Any) -> list[Tensor]:
    """If w was computed from x, a derivative by x itself would count that path as well."""
    return [tensor.view_as(tensor) for tensor in ctx.saved_tensors]


def _rmsnorm_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return *OPS.rmsnorm_backward(dy, *ctx.saved_tensors, ctx.scalar), None
    x, w = _aliases(ctx)
    return *_by_torch(functional.rms_norm(x, w.shape, w, ctx.scalar), dy, x, w), None


def _layernorm_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return *OPS.layernorm_backward(dy, *ctx.saved_tensors, ctx.scalar), None
    x, w = _aliases(ctx)
    y = functional.layer_norm(x, w.shape, w, None, ctx.scalar)
    return *_by_torch(y, dy, x, w), dy.sum(0), None


def _softmax_gradient(ctx: Any, dy: Tensor) -> Tensor:
    (y,) = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return OPS.softmax_backward(dy, y)
    return y * (dy - (y * dy).sum(1, keepdim=True))


def _cross_entropy_gradient(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
    x, labels = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return OPS.cross_entropy_backward(dloss, x, labels, ctx.scalar), None, None
    loss = functional.cross_entropy(x.float(), labels, ignore_index=ctx.scalar, reduction="none")
    return *_by_torch(loss, dloss, x), None, None


for _name, _gradients, _save in (
    ("rmsnorm", _rmsnorm_gradients, _save_two_inputs),
    ("layernorm", _layernorm_gradients, _save_two_inputs),
    ("softmax", _softmax_gradient, _save_output),
    ("cross_entropy", _cross_entropy_gradient, _save_two_inputs),
):
    torch.library.register_autograd(
        f"kernelstudy::{_name}", _gradients, setup_context=_save, lib=_LIBRARY
    )
