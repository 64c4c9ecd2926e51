"""The error bound of a shipped operator: ulps * ulp(exact) + epsilons * EPS * scale.

EPS is 2^-23. Each operator derives its `scale`: for each element, the size of the terms whose
float32 roundings reach that element.
"""

import math
from collections.abc import Callable, Sequence

from kernelstudy.model.arrays import flat, in_float64, namespace, sqrt, where
from kernelstudy.model.dtypes import EPS, Array, spacing_at_one, spacing_at_zero, ulp
from kernelstudy.oracle.operator import Bounded, Reference, Rows

# Add this to a `scale` to allow for results below 2^-126, which may be flushed to zero.
UNDERFLOW = 2.0**-126 / EPS


def growth(terms: int) -> float:
    """A float32 sum's error, in roundings: linear up to 256 terms, and then a random walk."""
    return 1 + min(terms / 8, 2 * math.sqrt(terms))


def mean_rounding(x: Array) -> Array:
    """The `scale` of each row's mean, whether a kernel sums the row or merges partial means.

    A partial mean may cover one element, as at a row's tail. Merging it rounds three times, each by
    EPS / 2 of that element's size. This function assumes that `bounded` gets epsilons=4.
    """
    library, sizes = namespace(x), abs(x)
    summed = sizes.mean(axis=1, keepdims=True) * (1 + growth(x.shape[1]) / 8)
    scale: Array = library.maximum(summed, library.max(sizes, axis=1, keepdims=True) * (3 / 8))
    return scale


def stored(dtype: str) -> float:
    """The factor on a term of `scale` that allows for one rounding of it to `dtype`.

    It assumes that `bounded` gets epsilons=4.
    """
    return spacing_at_one(dtype) / (4 * EPS)


def stored_subnormal(dtype: str) -> float:
    """The `scale` that allows for one rounding of a value to a subnormal of `dtype`.

    That error is absolute, so `stored` misses it. It matters in float16, below 6.1e-5, when a
    later factor enlarges it. It assumes that `bounded` gets epsilons=4.
    """
    return spacing_at_zero(dtype) / (4 * EPS)


def root_sum_square(terms: Array, axis: int) -> Array:
    """sqrt(sum(terms^2)): the total of errors whose signs are random, as they are for random dy."""
    return sqrt((terms * terms).sum(axis=axis, keepdims=True))


def bounded(exact: Array, scale: Array, dtype: str, ulps: float, epsilons: float) -> Bounded:
    """(exact, ulps * ulp(exact) + epsilons * EPS * scale). Where scale is 0, the bound is 0."""
    exact, scale = (flat(in_float64(array)) for array in (exact, scale))
    return exact, where(scale == 0, 0.0, ulps * ulp(exact, dtype) + epsilons * EPS * scale)


def derived(formula: Callable[[Rows], Sequence[Bounded]]) -> Reference:
    """The reference whose exact values and bounds both come from `formula`."""
    return Reference(formula, is_derived=True, exact=lambda rows: [x for x, _ in formula(rows)])


def one_output(
    reference: Callable[[Rows], tuple[Array, Array]], ulps: float = 1, epsilons: float = 4
) -> Callable[[Rows], list[Bounded]]:
    """Turn `reference`, which gives (exact, scale), into a formula that gives [(exact, bound)]."""
    return lambda rows: [bounded(*reference(rows), rows.dtype, ulps, epsilons)]
