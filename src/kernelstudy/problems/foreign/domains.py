"""Guess a float input's valid values from its name and description in a definition.

FlashInfer-Bench and SOL-ExecBench definitions cannot state a range. Their harnesses guess from
names too, and their problems rely on that.
"""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Operand
from kernelstudy.problems.foreign.schema import Declared

Domain: TypeAlias = Callable[[Array], Array]  # makes valid values from standard normal ones
_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")  # in a description


def _probabilities(x: Array) -> Array:
    shares: Array = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(shares / shares.sum(-1, keepdims=True))


def _causal(x: Array) -> Array:
    """An additive causal mask. It uses the lowest float16, which all the wider floats hold too."""
    return np.triu(np.full(x.shape, -65504.0), 1)


def _binary(x: Array) -> Array:
    return np.asarray(np.greater(x, 0) * 1.0)


def _decay(x: Array) -> Array:
    return np.asarray(-np.minimum(np.abs(x), 5) - 0.001)


# Each rule is (regex of input names, minimum number of axes, domain). The first match applies.
_RULES: tuple[tuple[str, int, Domain], ...] = (
    (r"(.*_)?(rstd|std|var|variance)\d*", 0, lambda x: np.abs(x) + 0.1),
    (r"probs", 1, lambda x: _probabilities(3 * x)),  # peaked, so that a biased sampler shows
    (r"(attn|attention|routing)_weights", 1, _probabilities),
    (r"(x|text|aspect_ratio|drop|attention)_mask", 0, _binary),
    (r"top_p", 0, lambda x: 1 / (1 + np.exp(-x))),
    (r"(rope_)?cos|cos_cached", 0, np.cos),
    (r"(rope_)?sin|sin_cached", 0, np.sin),
    (r"A_log|g", 0, _decay),
    (r"A_cumsum", 1, lambda x: np.cumsum(_decay(x) / 16, -1)),
    (r"((.*_)?weights?|.*_(projs?|weight_matrix))\d*", 2, lambda x: x / np.sqrt(x.shape[-1])),
)


def domain_of(operand: Operand, inputs: Mapping[str, Declared]) -> Domain | None:
    name, shape = operand.name, operand.shape
    said = (inputs[name].description or "").lower()
    if not is_float(operand.dtype) or operand.itemsize == 1 or not operand.size:
        return None
    is_causal = "attention mask" in said and "causal" in said
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return _causal
    if name.endswith("_mask") and any(words in said for words in _BINARY):
        return _binary
    # In a state-space model, which has a `dt` or `delta`, `A` is a negative decay rate. Elsewhere
    # it is an ordinary matrix.
    if name == "A" and any(other.startswith(("dt", "delta")) for other in inputs):
        return _decay
    if shape and "softmax" in said and "output" in said:
        return _probabilities
    fitting = (f for names, axes, f in _RULES if re.fullmatch(names, name) and len(shape) >= axes)
    return next(fitting, None)
