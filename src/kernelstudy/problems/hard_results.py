"""Whether a function's results on hard inputs are fit to check a kernel against.

*Hard* inputs are edge cases, such as very large values. *Timed* inputs are the ordinary ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kernelstudy.model.arrays import finite_part, flat, namespace, pieces, sum_of_squares, where
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured.rounding import near_zero, overflows, underflow
from kernelstudy.oracle.measured.spread import Measured

# Hard inputs are rejected if every result's norm is below this share of its norm on timed inputs.
_FAINTEST = 1 / 16
# The norm of a result's error bound may be 1/8 of the result's norm. If that ratio is large on the
# timed inputs too, the limit is twice the ratio there, and at most 1/2.
_LOOSEST, _OVER_TIMED, _LOOSEST_OF_ALL = 1 / 8, 2, 1 / 2


def least_sizes(timed_results: Sequence[Array]) -> list[float]:
    return [_FAINTEST * size(result) for result in timed_results]


def is_faint(found: Sequence[Measured], least: Sequence[float]) -> bool:
    """Whether every result's L2 norm is below its entry in `least`, and so too small to check.

    Correct kernels compute tanh or softplus from a sum near 1, which rounds tiny results away.
    """
    return all(0 < size(o.exact) < limit for o, limit in zip(found, least, strict=True))


def loosest_bounds(
    results: int, measure_timed: Callable[[], Sequence[Measured]]
) -> Iterator[list[float]]:
    """Yield each result's limit on bound / norm: first the usual limits, then wider ones, if any.

    Without the wider limits, a result that is inexact on every input would rule out all hard ones.
    """
    yield (usual := [_LOOSEST] * results)
    shares = (_bound_size(x) / (size(x.exact) or math.inf) for x in measure_timed())
    wider = [min(max(_OVER_TIMED * share, _LOOSEST), _LOOSEST_OF_ALL) for share in shares]
    if wider != usual:
        yield wider


def copes(output: Measured, loosest: float, least: float) -> bool:
    """Whether an output has no NaN or overflow, and a bound of at most `loosest` of its norm.

    If the norm is nonzero but below `least`, the bound may be as large as `least`. Without that,
    the gradient of a saturated softmax, which nearly vanishes, would rule out large inputs.
    """
    # An infinity may stand for a mask, but a NaN is a failure.
    exact = flat(output.exact)
    if output.lost or namespace(exact).isnan(exact).any() or overflows(exact, output.dtype):
        return False
    norm = size(exact)
    return _bound_size(output) <= (least if 0 < norm < least else loosest * norm)


def _bound_size(output: Measured) -> float:
    # Even an exact zero has a bound of nearly this, so smaller bounds are not counted.
    least = 2 * underflow(output.dtype) + near_zero(output.dtype)
    bound = flat(output.bound)
    return size(where(bound > least, bound, 0.0))


def size(values: Array) -> float:
    """The L2 norm of the finite values."""
    values = flat(values)
    with np.errstate(over="ignore"):
        return math.sqrt(sum(sum_of_squares(finite_part(values[at])) for at in pieces(values)))
