"""Wrap a forward function in its library's autograd, for a case that times a backward pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from time import perf_counter_ns
from typing import Any, TypeAlias

from kernelstudy.model.problem import Problem, arguments
from kernelstudy.variants.calls.functions import Backward, Function
from kernelstudy.variants.failures import Skip

# Autograd imports this module in its first call, which takes half a second. It is imported
# beforehand, so that no variant is charged for that.
TORCH_AUTOGRAD = "torch.fx.experimental.symbolic_shapes"
# Takes all of a problem's inputs, runs forward, and returns its outputs and the backward pass.
Forward: TypeAlias = Callable[..., tuple[list[Any], Backward]]


def for_its_pass(function: Function, problem: Problem) -> Function:
    """Wrap a forward `function`, which must return its outputs, to run the problem's pass."""
    if problem.pass_ == "forward":
        return function
    if function.arrays not in _FORWARDS:
        raise Skip(f"{function.arrays} has no autograd, so it has only a forward pass")
    forward = _FORWARDS[function.arrays](function, problem)

    def both(*inputs: Any) -> list[Any]:
        outputs, backward = forward(*inputs)
        return [*outputs, *backward.run()]

    def halves(*inputs: Any) -> Callable[[], Any]:
        outputs, backward = forward(*inputs)
        return lambda: [*(outputs if problem.pass_ == "both" else ()), *backward.run()]

    function = replace(function, forward=halves)
    if problem.pass_ == "both":
        return replace(function, call=both, scalars=())
    return replace(function, call=lambda *inputs: forward(*inputs)[1], scalars=(), staged=True)


def _outputs(returned: Any, problem: Problem, used: Sequence[Any]) -> list[Any]:
    """The outputs in a return value.

    The list is empty if the function returns only inputs that it updated in place.
    """
    parts = returned if isinstance(returned, tuple | list) else [returned]
    outputs = [part for part in parts if part is not None]
    updates_alone = all(any(y is used[i] for i in problem.mutated) for y in outputs)
    has_none = max(problem.seeded) < len(problem.mutated)
    return [] if updates_alone and has_none else outputs


def _in_torch(function: Function, problem: Problem) -> Forward:
    import torch

    import_module(TORCH_AUTOGRAD)
    count, wanted, seeded = len(problem.forward_inputs), problem.differentiated, problem.seeded
    mutated, call, scalars = problem.mutated, function.call, function.scalars
    changed = {*mutated, *function.changes}.intersection(wanted)

    def forward(*inputs: Any) -> tuple[list[Any], Backward]:
        used, leaves = list(inputs[:count]), []
        for index in wanted:
            leaves.append(leaf := used[index].detach().requires_grad_())
            used[index] = _writable().apply(leaf) if index in changed else leaf
        outputs = _outputs(call(*arguments(used, scalars)), problem, used)
        results = [*outputs, *(used[index] for index in mutated)]
        seeds = zip(_seeded(results, seeded), inputs[count:], strict=True)
        if not (pairs := [(y, dy) for y, dy in seeds if getattr(y, "requires_grad", False)]):
            raise Skip("autograd cannot follow it; a kernel needs a torch.autograd.Function")
        ys, dys = zip(*pairs, strict=True)
        return outputs, Backward(
            lambda: torch.autograd.grad(ys, leaves, dys, materialize_grads=True)
        )

    return forward


def _seeded(results: Sequence[Any], places: Sequence[int]) -> list[Any]:
    if len(results) <= max(places):
        raise ValueError(f"it gives {len(results)} results, where the operator has more")
    return [results[place] for place in places]


@cache
def _writable() -> Any:
    """An autograd Function that aliases a leaf tensor, so that it may be changed in place."""
    import torch

    class Writable(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, leaf: Any) -> Any:
            return leaf.data

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return gradient

    return Writable


def _in_mlx(function: Function, problem: Problem) -> Forward:
    import mlx.core as mx

    count, wanted, seeded = len(problem.forward_inputs), problem.differentiated, problem.seeded
    mutated, alone = problem.mutated, problem.pass_ == "backward"

    def forward(*inputs: Any) -> tuple[list[Any], Backward]:
        used, results, ended_ns = list(inputs[:count]), list[Any](), 0

        def traced(*primals: Any) -> list[Any]:
            nonlocal ended_ns
            for index, primal in zip(wanted, primals, strict=True):
                used[index] = mx.array(primal)  # an in-place update must not touch the primal
            returned = function.call(*arguments(used, function.scalars))
            results.extend([*_outputs(returned, problem, used), *(used[i] for i in mutated)])
            if alone:
                mx.eval(results)
            ended_ns = perf_counter_ns()
            return _seeded(results, seeded)

        gradients = mx.vjp(traced, [inputs[index] for index in wanted], list(inputs[count:]))[1]
        # MLX has traced the backward pass by now, and a custom rule may even have run it.
        backward = Backward(lambda: gradients, spent_ns=perf_counter_ns() - ended_ns)
        for index in mutated:
            inputs[index][...] = used[index]
        return results[: len(results) - len(mutated)], backward

    return forward


def _in_jax(function: Function, problem: Problem) -> Forward:
    import jax

    count, wanted, seeded = len(problem.forward_inputs), problem.differentiated, problem.seeded

    def forward(*inputs: Any) -> tuple[list[Any], Backward]:
        def traced(*primals: Any) -> tuple[list[Any], list[Any]]:
            given = dict(enumerate(inputs[:count])) | dict(zip(wanted, primals, strict=True))
            returned = function.call(*arguments(given.values(), function.scalars))
            outputs = _outputs(returned, problem, ())
            return _seeded(outputs, seeded), outputs

        _, pull_back, outputs = jax.vjp(traced, *(inputs[i] for i in wanted), has_aux=True)
        if problem.pass_ == "backward":
            jax.block_until_ready((outputs, pull_back))
        return outputs, Backward(lambda: pull_back(list(inputs[count:])))

    return forward


_FORWARDS = {"torch": _in_torch, "mlx": _in_mlx, "jax": _in_jax}
