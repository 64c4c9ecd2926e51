"""Measure error bounds for a callable that holds its weights, and so cannot run in float64.

Its arguments, and copies of its weights, are *nudged*: each value is moved by one rounding error.
The bound follows from how far the results move. That takes six calls, and little more memory than
their results, so it works on a whole model.

A model's gradients and updated weights have rare, large errors, as where Adam takes the sign of a
gradient near zero. Six calls cannot show which elements those will be. So each element may be off
by the largest move in its tensor, and the tensor's RMS error has a limit of its own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from kernelstudy.devices.spare_copies import set_aside
from kernelstudy.live.calls.tensors import is_dense_torch
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.timing.weights import laid_out_like, replaced
from kernelstudy.model.arrays import (
    beside,
    finite_part,
    flat,
    is_identical,
    largest,
    pieces,
    size_of,
    sum_of_squares,
)
from kernelstudy.model.dtypes import (
    EPS,
    Array,
    dtype_of,
    is_float,
    narrowed,
    widened,
)
from kernelstudy.oracle.measured.rounding import REACH, Nudge, is_whole, level, sum_error
from kernelstudy.oracle.measured.spread import Measured, Spread
from kernelstudy.variants.failures import is_out_of_memory

_TURNS, _FEW_ELEMENTS = 3, 1024
# A tensor of 64 or more elements may have an RMS error of 2.5 times the RMS change that the nudges
# cause. For scale: in bfloat16, sdpa differs from eager attention by 0.73 times that change.
_RMS_FACTOR, _LEAST_FOR_RMS = 2.5, 64


def measure(
    trusted: TrustedCallable, own: Sequence[Array], dtypes: Sequence[str], least: float
) -> tuple[list[Measured], dict[str, float]]:
    """Each result's bound, and the limits on RMS errors by name. `own` has the unnudged results.

    Each tensor is nudged by a rounding to its own dtype, or by the spacing `least` if that is more.
    """
    terms = longest_sum(trusted)
    nudges = (Nudge(turn, sign) for turn in range(_TURNS) for sign in (1, -1))
    runs = [_run(trusted, partial(_nudged, nudge, terms, least)) or list(own) for nudge in nudges]
    found, limits = [], {}
    for values, dtype, output in zip_longest(own, dtypes, trusted.outputs):
        # Pop, to free each result once its bound is made.
        moved = [beside(values, run.pop(0)) for run in runs]
        found.append(measured := _measured(values, dtype, moved, terms))
        if output and output.is_incidental and size_of(values) >= _LEAST_FOR_RMS:
            farthest, share = _moves(values, moved)
            if share:
                measured.bound[...] = measured.bound.clip(farthest, None)
                limits[output.name] = _RMS_FACTOR * max(share, level(dtype) or 0)
    return found, limits


def longest_sum(trusted: TrustedCallable) -> int:
    """A guess at the number of terms in the longest sum: the longest axis of any tensor."""
    tensors = [*trusted.arguments.values, *trusted.held_floats]
    dense = (x for x in tensors if not getattr(x, "is_nested", False))
    return max((length for x in dense for length in x.shape), default=1)


def widen_unmoved(found: Measured, terms: int) -> None:
    """Widen the bound of a result that no nudge has moved, by the error of a sum of `terms` values.

    Its sources are out of the nudges' reach. They may be NumPy arrays that the callable holds, or
    the output's gradient, whose sum is the gradient of a bias.
    """
    if is_float(found.dtype) and size_of(found.exact):
        size = Spread(found.exact, found.dtype).inexact_size()
        found.bound[...] += REACH * sum_error(level(found.dtype) or EPS, terms) * size


def _moves(own: Array, moved: Sequence[Array]) -> tuple[float, float]:
    """The largest move of any element, and the RMS move divided by the values' RMS."""
    farthest, squares, norm = 0.0, 0.0, 0.0
    runs = [flat(values) for values in moved if values.shape == own.shape]
    for at in pieces(flat(own)):
        exact = finite_part(flat(own)[at])
        norm += sum_of_squares(exact)
        for values in runs:
            far = abs(finite_part(values[at]) - exact)
            farthest, squares = max(farthest, largest(far)), squares + sum_of_squares(far)
    return farthest, math.sqrt(squares / len(runs) / norm) if norm and runs else 0.0


def _run(trusted: TrustedCallable, nudged: Callable[[Array, int], Array]) -> list[Array]:
    """One call with nudged arguments and weights, or [] if it raises.

    A module's buffers are not nudged, since they may hold exact constants.
    """
    arguments = trusted.arguments
    held = trusted.callee.holdings.tensors.values()
    weights = [
        x.tensor
        for x in held
        if x.role in ("parameter", "tensor") and is_dense_torch(x.tensor) and x.tensor.is_leaf
        if level(dtype_of(x.tensor)) and x.tensor.ndim
    ]
    trusted.state.begin(trusted.callee.changes)  # the last call may have updated the weights
    values = [nudged(x, at) for at, x in enumerate(arguments.values)]
    copies = [laid_out_like(x, nudged(x.detach(), at)) for at, x in enumerate(weights, len(values))]
    try:
        results = trusted.run(values, within=partial(replaced, weights, copies))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return []
    return list(map(set_aside, results))  # a model's gradients are as large as its weights


def _nudged(nudge: Nudge, terms: int, least: float, values: Array, place: int) -> Array:
    """Move each value by a rounding error. A tensor of whole numbers may be labels, and is kept."""
    dtype = dtype_of(values)
    if not (spacing := level(dtype)):
        return values
    if is_whole(widened(flat(values)[:_FEW_ELEMENTS])) and is_whole(values):
        return values
    spacing = max(spacing, least)
    size = max(spacing, sum_error(spacing, terms))
    return narrowed(nudge.moved(values, place, size), dtype)


def _measured(own: Array, dtype: str, moved: Sequence[Array], terms: int) -> Measured:
    spread, spacing = Spread(widened(own), dtype), level(dtype) or EPS
    for values in moved:
        spread.add(values)
    found = spread.measured(None, REACH * max(spacing, sum_error(spacing, terms)))
    if all(is_identical(own, x) for x in moved):
        widen_unmoved(found, terms)
    return replace(found, exact=own)
