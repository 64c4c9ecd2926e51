"""x / sqrt(mean(x^2) + eps), along each ragged row."""

from typing import Any

from kernelstudy.model.arrays import sqrt
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.operator import Bounded, Rows
from kernelstudy.problems.shipped import ragged_forms, rmsnorm
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    bounded,
    derived,
    growth,
    one_output,
    stored,
)
from kernelstudy.problems.shipped.passes import with_gradients
from kernelstudy.problems.shipped.ragged import Segments, ragged_operator
from kernelstudy.problems.shipped.rmsnorm import EPSILON


def _normalized(rows: Rows, segments: Segments) -> tuple[Array, Array]:
    """The normalized rows, and the gain 1 / sqrt(mean(x^2) + eps) for each element."""
    x, lengths = rows.inputs[0].reshape(1, -1), segments.of_length(float)
    gain = 1 / sqrt(segments.sum(x * x) / lengths + rows.scalar("eps", EPSILON))
    return x * gain, gain


def reference(rows: Rows) -> tuple[Array, Array]:
    segments = Segments(rows)
    z, _ = _normalized(rows, segments)
    return z, abs(z) * (1 + segments.of_length(growth) / 2) + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    """gain * (dy - z * mean(dy * z)), bounded as in norm_gradients.py with weights of 1."""
    segments, dy, rounding = Segments(rows), rows.inputs[2].reshape(1, -1), stored(rows.dtype)
    (z, gain), lengths = _normalized(rows, segments), segments.of_length(float)
    products = dy * z
    along = z * segments.sum(products) / lengths
    scale = (abs(dy) + 3 * abs(along)) * (1 + segments.of_length(growth) / 2 + rounding)
    of_sum = segments.sum(abs(products)) + 2 * rounding * sqrt(segments.sum(products**2))
    scale += abs(z) * of_sum / lengths
    return [bounded(gain * (dy - along), gain * scale + UNDERFLOW, rows.dtype, 1, 4)]


def by_reductions(rows: ragged_forms.Reductions, x: Any, eps: float = EPSILON) -> Any:
    return x * rows.each((rows.sum(x * x) / rows.lengths.clamp(min=1) + eps).rsqrt())


def nested(rows: Any, eps: float = EPSILON) -> Any:
    wide = rows.float()
    squares = (wide * wide).sum(1, keepdim=True)
    lengths = rows.offsets().diff().clamp(min=1)[:, None, None]
    return (wide * (squares / lengths + eps).rsqrt()).to(rows.dtype)


OPERATOR = ragged_operator(
    rmsnorm.OPERATOR,
    reference=derived(with_gradients(one_output(reference), gradients)),
    forms=ragged_forms.forms(by_reductions, nested),
)
