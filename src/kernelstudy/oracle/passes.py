"""Derive the problem of a backward pass from the problem of its forward pass."""

from collections.abc import Collection
from dataclasses import replace

from kernelstudy.model.problem import Operand, Pass, Problem
from kernelstudy.oracle.measured.rounding import level


def differentiated(forward: Problem, pass_: Pass, wanted: Collection[str]) -> Problem:
    """Build the backward problem. `wanted` names the inputs that get gradients.

    Each float result of the forward pass adds an input: that result's gradient, with seeded random
    values.
    """
    seeds = tuple(
        Operand(_unused(f"grad_{x.name}", forward.inputs), x.shape, x.dtype, gradient_of=place)
        for place, x in enumerate(forward.results)
        if level(x.dtype)
    )
    gradients = tuple(
        Operand(
            _unused(f"d{x.name}", forward.results),
            x.shape,
            x.dtype,
            "output",
            shared=x.shared,
            gradient_of=place,
        )
        for place, x in enumerate(forward.inputs)
        if x.name in wanted
    )
    if not gradients:
        raise ValueError(
            f"no input has a gradient, so there is no `{pass_}` pass. An operator's file asks for "
            "one with Tensor(shape, grad=True)"
        )
    if not seeds:
        raise ValueError(f"no result is a float of 16 bits or more, so there is no `{pass_}` pass")
    return replace(
        forward,
        inputs=(*forward.inputs, *seeds),
        outputs=(*(forward.outputs if pass_ == "both" else ()), *gradients),
        pass_=pass_,
    )


def _unused(name: str, others: Collection[Operand]) -> str:
    return _unused(f"{name}_", others) if any(x.name == name for x in others) else name
