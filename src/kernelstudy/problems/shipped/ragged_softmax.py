"""exp(x - max) / its sum, along each ragged row."""

from typing import Any

from kernelstudy.model.arrays import exp
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.operator import Bounded, Rows
from kernelstudy.problems.shipped import ragged_forms, softmax
from kernelstudy.problems.shipped.bounds import UNDERFLOW, derived, growth, one_output
from kernelstudy.problems.shipped.passes import with_gradients
from kernelstudy.problems.shipped.ragged import Segments, ragged_operator


def reference(rows: Rows) -> tuple[Array, Array]:
    """The exact rows, and their error scale, as in softmax.py but with each row's own length."""
    segments, x = Segments(rows), rows.inputs[0].reshape(1, -1)
    shifted = x - segments.max(x)
    exact = exp(shifted)
    exact /= segments.sum(exact)
    return exact, exact * (segments.of_length(growth) - shifted.clip(-1e3, None)) + UNDERFLOW


def gradients(rows: Rows) -> list[Bounded]:
    dy = rows.inputs[2].reshape(1, -1)
    return [softmax.softmax_gradient(*reference(rows), dy, rows.dtype, Segments(rows).sum)]


def by_reductions(rows: ragged_forms.Reductions, x: Any) -> Any:
    powers = (x - rows.each(rows.max(x.detach()))).exp()
    return powers / rows.each(rows.sum(powers))


def nested(rows: Any) -> Any:
    return rows.softmax(1)


OPERATOR = ragged_operator(
    softmax.OPERATOR,
    reference=derived(with_gradients(one_output(reference), gradients)),
    forms=ragged_forms.forms(by_reductions, nested),
)
