"""`baseline: cudnn`, `flash` and `efficient`: torch's attention, restricted to one backend."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernelstudy.model.problem import Problem
from kernelstudy.model.records import Build
from kernelstudy.variants.baselines.build_by_calling import built_or_skipped
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip

CUDNN, FLASH, EFFICIENT = "CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"
_NAMES = {CUDNN: "cuDNN", FLASH: "FlashAttention", EFFICIENT: "memory-efficient attention"}


def attention(problem: Problem, backend: str, device: str) -> Callable[..., Any]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    group = problem.dims[1] // problem.dims[2]
    repeats = group > 1 and backend == EFFICIENT  # that backend lacks grouped-query attention
    only = getattr(SDPBackend, backend)
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention,
        enable_gqa=group > 1 and not repeats,
        **masking(problem, device, as_bias=backend != CUDNN),
    )

    def call(q: Any, k: Any, v: Any) -> Any:
        if repeats:
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        with sdpa_kernel(only):
            return attend(q, k, v)

    return call


def masking(problem: Problem, device: str, as_bias: bool) -> dict[str, Any]:
    """The cheapest arguments for a causal mask in which the last query sees the last key.

    With `as_bias` the mask is a CausalBias, which the flash and memory-efficient kernels can use.
    Otherwise it is a dense tensor, built once here, since torch would expand a CausalBias in every
    call.
    """
    import torch
    from torch.nn.attention.bias import causal_lower_right

    queries, keys = problem.dims[3:5]
    if queries == 1:
        return {}
    if queries == keys:
        return {"is_causal": True}
    if as_bias:
        return {"attn_mask": causal_lower_right(queries, keys)}
    dtype = getattr(torch, problem.dtype)
    hidden = torch.full((queries, keys), -torch.inf, dtype=dtype, device=device)
    return {"attn_mask": hidden.triu(keys - queries + 1)}


def load(backend: str, task: Task, made: Build) -> Function:
    if task.problem.shipped_name != "attention":
        raise Skip(f"{_NAMES[backend]} serves only the shipped attention")
    forward = Function(attention(task.problem, backend, task.device), "torch", task.boundary)
    return for_its_pass(forward, task.problem)


def build(backend: str, task: Task) -> Build:
    return built_or_skipped(task, load(backend, task, Build()), _NAMES[backend])


def kind(backend: str) -> Kind:
    return Kind(
        partial(load, backend),
        partial(build, backend),
        devices=("cuda",),
        native_on=("cuda",),
        differentiates=True,
        needs=("torch", "triton"),
        libraries=lambda *_: ("torch", "torch.nn.attention.bias"),
    )
