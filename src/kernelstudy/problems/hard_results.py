"""Whether a function's results on hard inputs are fit to check a kernel against."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kernelstudy.model.arrays import finite_part, flat, namespace, pieces, sum_of_squares, where
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured.rounding import near_zero, overflows, underflow
from kernelstudy.oracle.measured.spread import Measured

_FAINTEST = 1 / 16  # results must not all shrink below this share of the timed ones
# A result's bound may be an eighth of its norm. If it is wide on the timed inputs too, it may be
# twice what it is there, up to half of the norm.
_LOOSEST, _OVER_TIMED, _LOOSEST_OF_ALL = 1 / 8, 2, 1 / 2


def least_sizes(timed_results: Sequence[Array]) -> list[float]:
    return [_FAINTEST * size(result) for result in timed_results]


def is_faint(found: Sequence[Measured], least: Sequence[float]) -> bool:
    """Whether every result's L2 norm is below its entry in `least`, and so too small to check.

    Right kernels compute tanh or softplus through a number near 1, and so lose tiny results.
    """
    return all(0 < size(o.exact) < limit for o, limit in zip(found, least, strict=True))


def loosest_bounds(
    results: int, measure_timed: Callable[[], Sequence[Measured]]
) -> Iterator[list[float]]:
    """Each result's `loosest` for `copes`: first the usual one, and then wider ones, if any apply.

    Without the second, one result that is inexact on any input would rule out all hard inputs.
    """
    yield (usual := [_LOOSEST] * results)
    shares = (_bound_size(x) / (size(x.exact) or math.inf) for x in measure_timed())
    wider = [min(max(_OVER_TIMED * share, _LOOSEST), _LOOSEST_OF_ALL) for share in shares]
    if wider != usual:
        yield wider


def copes(output: Measured, loosest: float, least: float) -> bool:
    """Whether an output has no NaN or overflow, and a bound of at most `loosest` of its norm.

    If its norm is below `least`, so may its bound be. The gradient of a saturated softmax nearly
    vanishes, and must not keep the softmax itself from large inputs.
    """
    # An infinity may stand for a mask, but a NaN is a failure.
    exact = flat(output.exact)
    if output.lost or namespace(exact).isnan(exact).any() or overflows(exact, output.dtype):
        return False
    norm = size(exact)
    return _bound_size(output) <= (least if 0 < norm < least else loosest * norm)


def _bound_size(output: Measured) -> float:
    least = 2 * underflow(output.dtype) + near_zero(output.dtype)  # even a zero's bound nears this
    bound = flat(output.bound)
    return size(where(bound > least, bound, 0.0))


def size(values: Array) -> float:
    """The L2 norm of the finite values."""
    values = flat(values)
    with np.errstate(over="ignore"):
        return math.sqrt(sum(sum_of_squares(finite_part(values[at])) for at in pieces(values)))
