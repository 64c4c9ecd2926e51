"""The shipped operators, by name."""

from kernelstudy.operators.definition import Operator
from kernelstudy.operators.shipped import (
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

OPERATORS: dict[str, Operator] = {
    module.OPERATOR.name: module.OPERATOR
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
    )
}
