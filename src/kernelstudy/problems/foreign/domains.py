"""What an input's name says of its values, in a definition that makes no inputs of its own.

These formats cannot state a range. Their harnesses go by names, and their problems rely on that.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Operand

Domain: TypeAlias = Callable[[Array], Array]  # from normal values


def _probabilities(x: Array) -> Array:
    shares: Array = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(shares / shares.sum(-1, keepdims=True))


def _causal(x: Array) -> Array:
    """The lowest float16, so that every type holds it."""
    return np.triu(np.full(x.shape, -65504.0), 1)


def _decay(x: Array) -> Array:
    return np.asarray(-np.minimum(np.abs(x), 5) - 0.001)


# For each: the names, the fewest axes, and the domain. The first that fits applies.
_RULES: tuple[tuple[str, int, Domain], ...] = (
    (r"(.*_)?(rstd|std|var|variance)\d*", 0, lambda x: np.abs(x) + 0.1),
    (r"probs|(attn|attention|routing)_weights", 1, _probabilities),
    (r"(x|text|aspect_ratio|drop|attention)_mask", 0, lambda x: np.greater(x, 0) * 1.0),
    (r"(rope_)?cos|cos_cached", 0, np.cos),
    (r"(rope_)?sin|sin_cached", 0, np.sin),
    (r"A_log|g", 0, _decay),
    (r"A_cumsum", 1, lambda x: np.cumsum(_decay(x) / 16, -1)),
    (r"((.*_)?weights?|.*_(projs?|weight_matrix))\d*", 2, lambda x: x / np.sqrt(x.shape[-1])),
)


def domain_of(operand: Operand, others: list[str]) -> Domain | None:
    """`others` names all inputs: `A` is a decay in a state-space model, and else a matrix."""
    name, shape = operand.name, operand.shape
    if operand.source.kind == "uniform" or operand.itemsize == 1 or not operand.size:
        return None
    if name in ("attention_mask", "causal_mask") and shape[1:] and shape[-1] == shape[-2]:
        return _causal
    if name == "A" and any(other.startswith(("dt", "delta")) for other in others):
        return _decay
    fitting = (f for names, axes, f in _RULES if re.fullmatch(names, name) and len(shape) >= axes)
    return next(fitting, None)
