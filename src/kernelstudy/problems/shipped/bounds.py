"""The error bound of a shipped operator, from the conditioning that was derived for it."""

import math
from collections.abc import Callable, Sequence

from kernelstudy.model.arrays import flat, in_float64, sqrt, where
from kernelstudy.model.dtypes import EPS, Array, spacing_at_one, ulp
from kernelstudy.oracle.operator import Bounded, Reference, Rows

# Adds float32's smallest normal number to a bound: below it, a result may be flushed to zero.
UNDERFLOW = 2.0**-126 / EPS


def growth(terms: int) -> float:
    """How the error of a float32 sum grows: linearly at worst, then as a random walk."""
    return 1 + min(terms / 8, 2 * math.sqrt(terms))


def stored(dtype: str) -> float:
    """The factor on a term of `scale` that allows for one rounding of it to `dtype`.

    It assumes that `bounded` gets epsilons=4.
    """
    return spacing_at_one(dtype) / (4 * EPS)


def root_sum_square(terms: Array, axis: int) -> Array:
    """The total of errors of random sign, as in a gradient, whose dy is random."""
    return sqrt((terms * terms).sum(axis=axis, keepdims=True))


def bounded(exact: Array, scale: Array, dtype: str, ulps: float, epsilons: float) -> Bounded:
    """ulps * ulp(exact) + epsilons * eps * scale; a scale of zero asks for the exact value."""
    exact, scale = (flat(in_float64(array)) for array in (exact, scale))
    return exact, where(scale == 0, 0.0, ulps * ulp(exact, dtype) + epsilons * EPS * scale)


def derived(formula: Callable[[Rows], Sequence[Bounded]]) -> Reference:
    """The reference whose exact values and bounds both come from `formula`."""
    return Reference(formula, is_derived=True, exact=lambda rows: [x for x, _ in formula(rows)])


def one_output(
    reference: Callable[[Rows], tuple[Array, Array]], ulps: float = 1, epsilons: float = 4
) -> Callable[[Rows], list[Bounded]]:
    """`reference` gives the exact rows, and their scale."""
    return lambda rows: [bounded(*reference(rows), rows.dtype, ulps, epsilons)]
