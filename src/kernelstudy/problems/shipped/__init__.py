"""The shipped operators, by name."""

from dataclasses import replace

from kernelstudy.oracle.operator import Operator
from kernelstudy.problems.shipped import (
    add_gelu,
    add_rmsnorm,
    attention,
    cross_entropy,
    cross_entropy_grad,
    gelu_residual,
    hard,
    layernorm,
    linear_cross_entropy,
    masked_softmax,
    ragged_rmsnorm,
    ragged_softmax,
    rmsnorm,
    rope,
    softmax,
    swiglu,
)

OPERATORS: dict[str, Operator] = {
    module.OPERATOR.name: replace(module.OPERATOR, hard=(*module.OPERATOR.hard, hard.MIXED))
    for module in (
        rmsnorm,
        layernorm,
        softmax,
        masked_softmax,
        swiglu,
        gelu_residual,
        add_gelu,
        rope,
        attention,
        cross_entropy,
        cross_entropy_grad,
        linear_cross_entropy,
        add_rmsnorm,
        ragged_softmax,
        ragged_rmsnorm,
    )
}
