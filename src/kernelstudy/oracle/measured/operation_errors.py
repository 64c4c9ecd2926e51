"""Model each torch operation's rounding errors, by nudging its operands and its results.

To *nudge* a value is to multiply it by a random factor near 1, which stands in for a rounding. A
*spacing* is a dtype's machine epsilon. `given` holds an operation's arguments by name, and `wide`
their float64 copies, or *doubles*. aten.py has the facts about each operation, and rounding.py
draws the random errors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.arrays import largest, namespace
from kernelstudy.model.dtypes import EPS
from kernelstudy.oracle.measured import aten
from kernelstudy.oracle.measured.doubles import Doubles, holds_floats
from kernelstudy.oracle.measured.rounding import (
    FLUSHED,
    TF32,
    TF32_EPS,
    Nudge,
    level,
    summed,
    underflow,
)

(tree_leaves,) = torch_private.pytree("tree_leaves")
# A transposed convolution, and a plain one's input gradient, round each overlapping tap as they add
# it. Larger nudges of `input` and `grad_output`, respectively, stand for that error. The weight is
# left out, since every output reuses it, and its errors would not average out.
_OVERLAPPED = ("input", "grad_output")
# An attention score that is computed again differs by this many roundings. A dot product of 128
# terms gets as large an error from the nudges of its two operands and its result.
_RECOMPUTED = 10
_SAMPLED = 64  # a row's median size is estimated from at most this many elements
_MEDIAN_SIZE = 0.67  # the median of |x|, for a standard normal x
_MASKED_SCORE = 1e8  # a row whose largest score exceeds this in size counts as fully masked
_HAIR = 2.0**-44  # far less than a rounding in float32, and far more than one in float64
_TIPPED = 16  # `_tipped` pushes by this many roundings, more than a few earlier nudges add up to


@dataclass
class Known:
    """What the run without nudges showed about an operation on given dtypes and shapes."""

    dtypes: list[Any]  # each result's dtype in eager torch, or None if it is not a float
    sizes: list[int]
    sums_equal_terms: bool = False
    most_scattered: float = 1  # the most terms that a scattered sum added at one place

    def learn(self, name: str, wide: dict[str, Any], run: Callable[[dict[str, Any]], Any]) -> None:
        """Record whether a sum's terms are mostly equal, and the most that land on one place."""
        self.sums_equal_terms |= _is_mostly_repeated(aten.factors(name, wide))
        scattered = aten.scattered(name, wide)
        terms: Any = wide.get(scattered or "self")
        if not holds_floats(terms):
            return
        if scattered or name in aten.PLAIN_SUMS:  # equal terms may also lie along another axis
            self.sums_equal_terms |= _is_mostly_repeated([(terms.reshape(-1), 0)])
        if scattered:
            counts = tree_leaves(aten.counts(name, wide, run))[0]
            self.most_scattered = max(self.most_scattered, largest(counts.real))


class OperationErrors:
    """Nudges the operations of one run, each time with a new draw.

    Each result and each term of a sum gets a random error, of about one rounding of its dtype. With
    `tf32`, a float32 convolution's operands are moved by a rounding to TF32, unless the code has
    turned that off. `spacing` is the machine epsilon of the function's results.
    """

    def __init__(self, nudge: Nudge, doubles: Doubles, tf32: bool, spacing: float) -> None:
        self._nudge, self._doubles, self._tf32, self._draws = nudge, doubles, tf32, 0
        self._steps = 0  # the calls of `_tipped` so far
        self._of_row_sums = spacing  # the size of the nudges in `nudge_row_sums`
        self._in_float16 = spacing == level("float16")

    def nudge_terms(
        self, func: Any, name: str, given: dict[str, Any], wide: dict[str, Any], known: Known
    ) -> float:
        """Nudge the operands of a sum, in `wide`. Return the sum's error, counted in roundings."""
        floats = {argument: value for argument, value in given.items() if holds_floats(value)}
        if all(dtype is None or dtype.itemsize > 1 for dtype in known.dtypes):
            # Use a float8 operand's rounded values, and not its double. A nudge as large as a
            # float8's rounding would let any result pass.
            wide |= {n: t.to(torch.float64) for n, t in floats.items() if t.dtype.itemsize == 1}
        if name == "topk" and floats:
            wide["self"] = self._untied(wide["self"])
        if name in aten.STEPS and floats:
            wide["self"] = self._tipped(wide["self"], given["self"].dtype)
        if name in aten.EXACT or torch.Tag.pointwise in func.tags:
            return summed(1)
        if scattered := aten.scattered(name, given):
            terms = known.most_scattered
            floats = {n: t for n, t in floats.items() if n == scattered}
        else:
            terms = aten.terms(name, given, known.sizes)
        if terms == 1 or all(dtype is None for dtype in known.dtypes):
            return summed(terms)
        overlapping = _overlapping(name, given)
        for argument, tensor in floats.items():
            roundings = max(summed(terms), overlapping if argument in _OVERLAPPED else 0)
            size = min(torch.finfo(tensor.dtype).eps, EPS) * roundings
            in_tf32 = self._tf32 and torch.backends.cudnn.conv.fp32_precision == TF32
            if in_tf32 and name.startswith("convolution") and tensor.dtype == torch.float32:
                size = max(size, TF32_EPS)
            is_a_copy = self._doubles.is_exact(tensor) and tensor.dtype != wide[argument].dtype
            wide[argument] = self._move(
                wide[argument] if is_a_copy else wide[argument].clone(), size
            )
        if aten.is_fused_attention(name, given):
            self._nudge_scores(wide["key"], torch.finfo(given["key"].dtype).eps)
        return max(summed(terms, known.sums_equal_terms), overlapping)

    def _untied(self, scores: Any) -> Any:
        """Break a top-k's ties at random. Constants, such as a mask's zeros, get no other nudge."""
        return (scores + _HAIR * FLUSHED).mul_(self._errors(scores, _HAIR).add_(1))

    def _tipped(self, x: Any, dtype: Any) -> Any:
        """Push a `round`'s or a `floor`'s whole operand up, or down, by a few roundings.

        Otherwise two such steps that depend on one scale s may cancel in every run, as they do in
        round(x / s) + round(-min / s). The directions are Walsh functions of the step and the run,
        so two steps go the same way in some runs, and opposite ways in others. Whole numbers are
        exact, and are not moved.
        """
        self._steps += 1
        sign = self._nudge.sign * (-1) ** (self._steps & self._nudge.turn).bit_count()
        size = sign * _TIPPED * min(torch.finfo(dtype).eps, EPS)
        return x.where(x == x.round(), x + size * x.abs())

    def _nudge_scores(self, keys: Any, spacing: float) -> None:
        """Nudge fused attention's keys, to allow for a kernel that rounds q.k and then q.k * scale.

        Each key vector gets one factor, which moves all its scores by that much. A factor for each
        element would average out in the dot product. The backward pass gets the same factors, and
        so the same scores.
        """
        keys *= 1 + self._nudge.errors(keys[..., :1], math.sqrt(2) * spacing, "scores")

    def nudge_mean(self, name: str, given: dict[str, Any], leaves: list[Any], known: Known) -> None:
        """Add two errors to a norm's output that nudging its input does not cause.

        The error of the mean is the same for a whole group, so a later mean does not average it
        out. And kernels compute x * scale - mean * scale, whose two terms round before they cancel.
        """
        output, mean, inverse_deviation = leaves[:3]
        spacing, shift = min(torch.finfo(known.dtypes[0]).eps, EPS), mean * inverse_deviation
        roundings = summed(output.numel() / max(1, mean.numel()))
        output += aten.along_output(name, given, shift, output)
        output.copy_(self._move(output, spacing))
        output -= aten.along_output(name, given, self._move(shift, spacing * roundings), output)

    def nudge_logsumexp(self, x: Any, dim: int, output: Any, known: Known) -> None:
        """Add the error of log_softmax as x - logsumexp(x): the second term rounds, then cancels.

        That error is the same for a whole row, so a later sum does not average it out.
        """
        logsumexp = x.amax(dim, keepdim=True) - output.amax(dim, keepdim=True)
        output += logsumexp * self._errors(logsumexp, min(torch.finfo(known.dtypes[0]).eps, EPS))

    def nudge_probabilities(self, x: Any, dim: int, output: Any) -> None:
        """Add to a softmax the error of recomputing it, as flash attention's backward pass does.

        That pass computes the scores again and subtracts a saved logsumexp, so the two roundings do
        not cancel. They grow with the size of a score's terms, which is estimated as the larger of
        the row's top score and the median row's.
        """
        top = x.amax(dim, keepdim=True).abs()
        size = (top.where(top < _MASKED_SCORE, 0) * (_RECOMPUTED * EPS)).clamp(max=1)
        typical = float(size.median())
        output *= 1 + self._errors(output, 1) * size.clamp(min=typical)
        self._of_row_sums = max(self._of_row_sums, typical)

    def nudge_row_sums(self, p: Any, dp: Any, dim: int, gradient: Any) -> None:
        """Add the error of flash attention's form of a softmax's gradient, p * (dp - sum(p * dp)).

        Flash attention takes that sum from its stored output, as sum(output * dy). So the sum is
        rounded to the results' dtype, and carries the errors of the forward pass's scores, while p
        is recomputed with different errors.
        """
        terms = p.size(dim) if p.ndim else 1
        # Each element of dp is a value vector times dy, so a typical element shows the size of the
        # terms of sum(output * dy). Use the median, since the loss -log(p) has one huge dp, and no
        # such sum.
        some = dp.index_select(dim, torch.arange(0, terms, -(-terms // _SAMPLED), device=dp.device))
        typical = some.abs().quantile(0.5, dim, keepdim=True) / _MEDIAN_SIZE
        # A component that all value vectors share does not average out. In one row it may cancel by
        # chance, so take the median over the rows.
        common = torch.linalg.vecdot(p, dp, dim=dim).abs().nanmedian()
        size = torch.linalg.vector_norm(p, dim=dim, keepdim=True) * typical
        size = size.hypot(common).nan_to_num(posinf=0)
        gradient += p * (size * self._errors(size, max(self._of_row_sums, EPS * summed(terms))))
        if self._in_float16:  # it is rounded to float16 for the next matmul, and is often subnormal
            gradient += self._errors(gradient, 1) * gradient.abs().clamp(max=underflow("float16"))

    def nudge_gate_slope(
        self, name: str, wide: dict[str, Any], gradient: Any, known: Known
    ) -> None:
        """Add the error of computing the gradient of x * s(u(x)) as s + x * u' * s * (1 - s).

        Here s is a sigmoid or a tanh. 1 - s cancels, so a rounding of s is multiplied by x * u'.
        The error is no larger than the term itself, which vanishes where s has saturated.
        """
        x, dy = wide["self"], wide["grad_output"]
        size = x.abs()  # becomes |dy| * (1 + |x| * u'), in place, since x may be large
        if name == "mish_backward":  # it has 1 - tanh^2, which doubles an error
            size *= 2
        if wide.get("approximate") == "tanh":  # in GELU's tanh form, u = 1.6 x + 0.071 x^3
            size *= x.square().mul_(0.214).add_(1.6)
        size.add_(1).mul_(dy).abs_().mul_(min(torch.finfo(known.dtypes[0]).eps, EPS))
        torch.fmin(size, (dy * (x > 0)).sub_(gradient).abs_(), out=size)
        gradient.addcmul_(size, self._errors(gradient, 1))

    def nudge_result(
        self, wide: Any, dtype: Any, name: str, roundings: float, sources: list[Any], x: Any
    ) -> Any:
        """Nudge an operation's result by its rounding error. `x` is the first argument."""
        if not holds_floats(wide) or dtype is None or dtype.itemsize == 1:
            return wide
        spacing = torch.finfo(dtype).eps
        if name in aten.EXACT and all(torch.finfo(source).eps >= spacing for source in sources):
            return wide
        # Whole numbers up to 2 / spacing are exact in the dtype, and so get no nudge.
        held = 0 if wide.is_complex() else 2 / spacing
        gate = None
        if name in aten.GATED_THROUGH_ONE:
            gate = wide.abs().minimum(x.abs() * min(spacing, EPS) / 2)
        moved = self._move(wide, max(spacing, min(spacing, EPS) * roundings), held)
        if name in aten.THROUGH_ONE:
            # tanh gets twice as much, since kernels compute it as 2 * sigmoid(2 * x) - 1.
            moved += self._errors(wide, min(spacing, EPS) / (1 if name == "tanh" else 2))
        elif gate is not None:
            moved += self._errors(wide, 1) * gate
        return moved

    def _move(self, wide: Any, size: float, held: float = 0) -> Any:
        """Multiply by the nudge's factors, in place if `wide` is dense.

        Whole numbers of magnitude up to `held` stay as they are.
        """
        self._draws += 1
        order = sorted(range(wide.ndim), key=wide.stride, reverse=True)
        in_memory_order = wide.permute(order)
        dense = in_memory_order.resolve_conj().contiguous()
        # On a CPU, use NumPy, whose operations skip torch's dispatch modes.
        values = dense.view(-1).numpy() if dense.is_cpu else dense.view(-1)
        for at, factors in self._nudge.factors(values, size, self._draws):
            part = values[at]
            if held:
                is_held = part.round().clip(-held, held) == part
                factors = namespace(part).where(is_held, 1.0, factors)
            part *= factors
        if dense is not in_memory_order:
            wide = torch.empty_like(wide)
            wide.permute(order).copy_(dense)
        return wide

    def _errors(self, like: Any, size: float) -> Any:
        self._draws += 1
        return self._nudge.errors(like, size, self._draws)


def _overlapping(name: str, given: dict[str, Any]) -> float:
    """The error of adding a convolution's overlapping taps in its dtype, in float32 roundings."""
    if (overlaps := aten.overlaps(name, given)) == 1:
        return 0
    # The products are rounded once, and then a running sum, which on average holds half of them.
    roundings = math.hypot(1, summed(overlaps / 2))
    return roundings * float(torch.finfo(given["weight"].dtype).eps) / EPS


def _is_mostly_repeated(factors: list[tuple[Any, int]]) -> bool:
    """Whether most terms of a sum equal the previous one, as after a convolution of zeros.

    A term is a product of `factors`: tensors, each with the axis of the sum. Terms that are zero,
    or products of whole numbers, do not count, since they add up exactly.
    """
    rounds = False
    for tensor, axis in factors:
        if not holds_floats(tensor):
            return False
        values = tensor.movedim(axis, 0)
        repeated = (values[1:] == values[:-1]) & (values[1:] != 0)
        if 2 * repeated.sum() <= values.numel():
            return False
        repeated &= values[1:].real != values[1:].real.round()
        rounds |= bool(2 * repeated.sum() > values.numel())
    return rounds
