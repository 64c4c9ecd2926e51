"""The shipped operators as ONNX graphs, in ONNX's own text format."""

from typing import Any

import numpy as np

from kernelstudy.model.problem import Operand, Problem
from kernelstudy.problems.shipped.cross_entropy import IGNORED
from kernelstudy.problems.shipped.rmsnorm import EPSILON

_HEADER = '<ir_version: 11, opset_import: ["" : 23]>'
_TYPES = {"float32": "float", "float16": "float16", "int64": "int64"}
RESULTS = ("result", "updated")
_GELU = 'Gelu<approximate = "tanh">'
# Each graph's output is `result`, and `updated` is the new value of an input that is updated in
# place. ONNX Runtime fuses the nodes where it can.
BODIES = {
    "rmsnorm": "result = RMSNormalization<epsilon = {eps:e}>(x, w)",
    "add_rmsnorm": (
        "updated = Add(x, residual)  result = RMSNormalization<epsilon = {eps:e}>(updated, w)"
    ),
    "layernorm": "result = LayerNormalization<epsilon = {eps:e}>(x, w, b)",
    "softmax": "result = Softmax(x)",
    "masked_softmax": "masked = Add(x, mask)  result = Softmax(masked)",
    "swiglu": "gate = Sigmoid(x)  silu = Mul(x, gate)  result = Mul(silu, u)",
    "gelu_residual": f"gelu = {_GELU}(x)  result = Add(gelu, u)",
    "add_gelu": f"total = Add(x, y)  result = {_GELU}(total)",
    "rope": "result = RotaryEmbedding<num_heads = 1>(x, cos, sin)",
    "attention": "result = Attention{masking}",
    "cross_entropy": (
        "wide = Cast<to = 1>(x)  result = SoftmaxCrossEntropyLoss"
        f'<reduction = "none", ignore_index = {IGNORED}>(wide, labels)'
    ),
}


def leading_axes(problem: Problem) -> tuple[int, ...]:
    """Extra axes that the graph's tensors have before the operator's own."""
    return (1,) if problem.operator == "rope" else ()  # RotaryEmbedding needs a batch axis


def model(problem: Problem) -> bytes:
    import onnx

    def declared(name: str, operand: Operand) -> str:
        return f"{_TYPES[operand.dtype]}{[*leading_axes(problem), *operand.shape]} {name}"

    mask, scalars = _mask(problem), {scalar.name: scalar.value for scalar in problem.scalars}
    causal = "<is_causal = 1>" if problem.operator == "attention" and problem.dims[3] > 1 else ""
    body = BODIES[problem.operator].format(
        eps=scalars.get("eps", EPSILON),
        masking=f"{causal}(q, k, v)" if mask is None else "(q, k, v, mask)",
    )
    inputs = ", ".join(declared(x.name, x) for x in problem.inputs)
    results = ", ".join(map(declared, RESULTS, problem.results))
    parsed = onnx.parser.parse_model(f"{_HEADER} case ({inputs}) => ({results}) {{ {body} }}")
    if mask is not None:
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    return bytes(parsed.SerializeToString())


def _mask(problem: Problem) -> Any:
    """The additive causal mask, or None. Attention needs one only if 1 < queries < keys."""
    if problem.operator == "masked_softmax":
        rows, width = problem.dims
        last = np.arange(rows) % width
    elif problem.operator == "attention" and 1 < problem.dims[3] < problem.dims[4]:
        rows, width = problem.dims[3:5]
        last = np.arange(width - rows, width)
    else:
        return None
    return np.where(np.arange(width) <= last[:, None], 0, -np.inf).astype(problem.dtype)
