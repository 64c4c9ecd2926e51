"""The shipped operators, by name."""

from dataclasses import replace

from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.operator import Operator, Rows
from kernelstudy.problems.shipped import (
    add_gelu,
    add_rmsnorm,
    attention,
    cross_entropy,
    cross_entropy_grad,
    gelu_residual,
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


def _derived(operator: Operator) -> Operator:
    def exact(rows: Rows) -> list[Array]:
        return [values for values, _ in operator.reference(rows)]

    return replace(operator, has_derived_bound=True, exact=exact)


OPERATORS: dict[str, Operator] = {
    module.OPERATOR.name: _derived(module.OPERATOR)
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
