"""How far whole results are from the exact ones, whether or not they are within their bound."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kernelstudy.model.arrays import (
    device_of,
    in_float64,
    largest,
    moved_to,
    namespace,
    pieces,
    sum_of_squares,
)
from kernelstudy.model.dtypes import Array, is_float, spacing_at_one
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import Fault

_WORST = 1e30  # stands for an infinite error, since JSON has no infinity
# A tolerance is suggested only for an error that a few roundings to bfloat16 could explain.
# A larger one is more likely a bug, which the tolerance would hide.
_MOST_RMS_ERROR = 4 * spacing_at_one("bfloat16")  # 1/32
_MOST_RTOL = 8 * spacing_at_one("bfloat16")  # 1/16, for the worst element
_TINY = 1e-300


@dataclass(frozen=True)
class Accuracy:
    # By a result's name: the sums of squares of its error, and of its exact values.
    squares: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    rtol: float = 0.0  # with `atol`, a tolerance that every element meets
    atol: float = 0.0

    def then(self, later: "Accuracy") -> "Accuracy":
        squares = dict(self.squares)
        for name, (apart, norm) in later.squares.items():
            earlier = squares.get(name, (0.0, 0.0))
            squares[name] = earlier[0] + apart, earlier[1] + norm
        return Accuracy(squares, max(self.rtol, later.rtol), max(self.atol, later.atol))

    @property
    def error(self) -> float | None:
        """The RMS of the error over the RMS of the exact values, for the worst result.

        A result whose exact values are all zero is left out, unless its error is zero too.
        """
        ratios = [
            apart and apart / norm for apart, norm in self.squares.values() if norm or not apart
        ]
        return float(f"{min(math.sqrt(max(ratios)), _WORST):.6g}") if ratios else None

    def explaining(self, fault: Fault) -> Fault:
        """Add to `fault` the RMS error and, if rounding could explain that, a passing tolerance."""
        if not self.error or self.error == _WORST:
            return fault
        is_near = self.error <= _MOST_RMS_ERROR and self.rtol <= _MOST_RTOL
        tolerance = (_rounded_up(self.rtol), _rounded_up(self.atol)) if is_near else None
        return replace(fault, error=self.error, tolerance=tolerance)


@np.errstate(all="ignore")
def accuracy_of(operand: Operand, exact: Array, got: Array) -> Accuracy:
    """The accuracy of one flat result, computed in pieces on the device of `exact`."""
    found = Accuracy()
    for at in pieces(exact):
        own = in_float64(moved_to(got[at], device_of(exact)))
        found = found.then(_of_piece(operand, in_float64(exact[at]), own))
    return found


def _of_piece(operand: Operand, exact: Array, got: Array) -> Accuracy:
    xp, error = namespace(exact), got - exact
    apart, norm = sum_of_squares(error), sum_of_squares(exact)
    if not math.isfinite(apart + norm):  # a NaN or an infinity is right if it is the same one
        is_same = (got == exact) | (xp.isnan(got) & xp.isnan(exact))
        error = xp.where(is_same, 0.0, xp.where(xp.isnan(error), math.inf, error))
        exact = xp.where(xp.isfinite(exact), exact, 0.0)
        apart, norm = sum_of_squares(error), min(sum_of_squares(exact), 1 / _TINY)
    squares = {operand.name: (apart, norm)}
    if not apart:
        return Accuracy(squares)
    if not norm or not is_float(operand.dtype):  # rounding changes neither zeros nor integers
        return Accuracy(squares, math.inf)
    # Find the least rtol with |error| <= rtol * (|exact| + typical), where typical is the RMS.
    typical, sizes = math.sqrt(norm / len(exact)), abs(exact)
    sizes += typical
    error /= sizes
    rtol = max(largest(error), -float(error.min()))
    return Accuracy(squares, rtol, rtol * typical)


def _rounded_up(value: float) -> float:
    """1.2 times the value, to two digits. The margin is for results that vary between calls."""
    return float(f"{1.2 * value:.2g}")
