"""`baseline: quack`: QuACK's row kernels, through its functions that support autograd."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.records import Build
from kernelstudy.problems.shipped.rmsnorm import EPSILON
from kernelstudy.variants.baselines.build_by_calling import built_or_skipped
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip


def forms() -> dict[str, Callable[..., Any]]:
    # `import quack.softmax` would give the function of that name, which shadows the module.
    norms, softmax, losses = (
        import_module(f"quack.{name}") for name in ("rmsnorm", "softmax", "cross_entropy")
    )
    return {
        "rmsnorm": lambda x, w, eps=EPSILON: norms.rmsnorm(x, w, eps=eps),
        "layernorm": partial(_layernorm, norms),
        "add_rmsnorm": partial(_add_rmsnorm, norms),
        "softmax": softmax.softmax,
        "cross_entropy": partial(losses.cross_entropy, reduction="none"),
        "cross_entropy_grad": partial(losses.cross_entropy_fwd, return_dx=True),
    }


def _layernorm(norms: Any, x: Any, w: Any, b: Any, eps: float = EPSILON) -> Any:
    """Call QuACK's layernorm.

    Its public function needs float32 weights. Without autograd we call the kernel directly, which
    saves those two casts.
    """
    if x.requires_grad:
        return _differentiable_layernorm(norms).apply(x, w.float(), b.float(), eps)
    out = x.new_empty(x.shape)
    norms._rmsnorm_fwd(x, w, out, bias=b, eps=eps, is_layernorm=True)
    return out


@cache
def _differentiable_layernorm(norms: Any) -> Any:
    """An autograd Function of QuACK's layernorm kernels, since QuACK does not provide one."""
    import torch

    class LayerNorm(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, x: Any, w: Any, b: Any, eps: float) -> Any:
            out, rstd, mean = norms.layernorm_fwd(x, w, b, eps, return_rstd=True, return_mean=True)
            context.save_for_backward(x, w, rstd, mean)
            return out

        @staticmethod
        def backward(context: Any, dy: Any) -> Any:
            x, w, rstd, mean = context.saved_tensors
            return *norms.layernorm_bwd(x, w, dy.contiguous(), rstd, mean), None

    return LayerNorm


def _add_rmsnorm(norms: Any, x: Any, residual: Any, w: Any, eps: float = EPSILON) -> Any:
    """Call QuACK's rmsnorm with a residual, and update the residual in place.

    Its public function returns a new residual. Without autograd we call the kernel directly, which
    saves copying that back.
    """
    if x.requires_grad:
        out, total = norms.rmsnorm(x, w, residual=residual, eps=eps, prenorm=True)
        residual.copy_(total)
        return out
    out = x.new_empty(x.shape)
    norms._rmsnorm_fwd(x, w, out, residual=residual, residual_out=residual, eps=eps)
    return out


def load(task: Task, made: Build) -> Function:
    problem = task.problem
    if not (form := forms().get(problem.shipped_name)):
        raise Skip(f"kernelstudy has no adapter to QuACK for {problem.operator}")
    return for_its_pass(Function(form, "torch", task.boundary, scalars=problem.scalars), problem)


def build(task: Task) -> Build:
    return built_or_skipped(task, load(task, Build()), "QuACK")


KIND = Kind(
    load,
    build,
    devices=("cuda",),
    native_on=("cuda",),
    differentiates=True,
    needs=("quack", "triton"),
    libraries=lambda *_: ("torch", torch_private.DYNAMO),
)
