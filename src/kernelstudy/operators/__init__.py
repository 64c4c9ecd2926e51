"""The operators, by name."""

from kernelstudy.operators import (
    add_gelu,
    attention,
    gelu_residual,
    layernorm,
    masked_softmax,
    rmsnorm,
    rope,
    softmax,
    swiglu,
)
from kernelstudy.operators.definition import Operator

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for operator in (
        rmsnorm.OPERATOR,
        layernorm.OPERATOR,
        softmax.OPERATOR,
        masked_softmax.OPERATOR,
        swiglu.OPERATOR,
        gelu_residual.OPERATOR,
        add_gelu.OPERATOR,
        rope.OPERATOR,
        attention.OPERATOR,
    )
}


def get(name: str) -> Operator:
    return OPERATORS[name]
