"""The exact results of a case of `bench`, and how far from them a variant may be."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kernelstudy.base.frameworks.torch_private import DYNAMO
from kernelstudy.live.checks import nudged_weights
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.model.arrays import device_of, finite_part, is_identical, is_near, namespace
from kernelstudy.model.dtypes import Array, dtype_of, is_float, narrowed, spacing_at_one, widened
from kernelstudy.oracle.confirming import is_confirmed
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import TF32, TF32_EPS, level
from kernelstudy.oracle.measured.spread import Measured

Tolerance: TypeAlias = tuple[float, float]  # rtol and atol
_FAR_SPACINGS, _FAR = 32, 0.01
_BOTH_SIDES = 2  # without float64, the trusted callable has as much error as a variant
_UNCONFIRMED = "The CPU could not run the reference, to confirm its float64 on the GPU"
_NOT_WIDE = (
    "The reference gives no float64 results that can be trusted: it fails there, differs between "
    "the CPU and the GPU, or is far from its own. So outputs were checked against its own"
)


@dataclass(frozen=True)
class Bounds:
    results: Sequence[Measured]
    doubts: Sequence[str] = ()
    rms_limits: Mapping[str, float] = field(default_factory=dict)  # see `Reference`
    is_from_float64: bool = False


def bounds_of(
    trusted: TrustedCallable,
    own: Sequence[Array],
    dtypes: Sequence[str],
    tolerance: Tolerance | None,
) -> Bounds:
    """The exact values and bounds: from a reference in float64, or else from `own`.

    `own` has the trusted callable's results in its own precision. `dtypes` are the variants'.
    """
    is_reference = not trusted.callee.name
    if is_reference and _can_widen(trusted):
        with suppress(Exception):  # a Triton kernel has no float64, and memory may run out
            doubts = _confirm(trusted)
            found = _in_float64(trusted, dtypes, tolerance)
            if trusted.arguments.library == "numpy" or not _is_far(trusted, found, own):
                if not tolerance:
                    _widen_for_doubles(trusted, own, dtypes, found)
                return Bounds(found, doubts, is_from_float64=True)
    doubts = [_NOT_WIDE] if is_reference and _can_widen(trusted) else []
    if tolerance:
        return Bounds(list(map(partial(_tolerated, tolerance), own, dtypes)), doubts)
    # There is no float64 run to measure each operation's error, so assume that any of them rounds
    # to the coarsest type that the callable uses.
    given, used = _precisions(trusted)[-1], _computed_in(trusted)
    coarsest = max([given, *used - {TF32}], key=spacing_at_one)
    spacing = max(spacing_at_one(coarsest), TF32_EPS if TF32 in used else 0)
    least = spacing if spacing > spacing_at_one(given) else 0
    levels, limits = _no_finer_than(coarsest, dtypes), dict[str, float]()
    if trusted.held_floats or least:
        found, limits = nudged_weights.measure(trusted, own, levels, least)
    else:
        found = _from_its_arguments(trusted, own, levels)
    for output in found:
        output.bound[...] *= _BOTH_SIDES
    return Bounds(found, doubts, limits)


def _computed_in(trusted: TrustedCallable) -> set[str]:
    """The float types of the trusted callable's intermediates. Empty unless it uses torch."""
    if trusted.arguments.library != "torch":
        return set()
    from kernelstudy.live.checks.precisions import computed_in

    with suppress(Exception), uncompiled():
        return computed_in(lambda: trusted.call(*trusted.arguments.copies()))
    return set()


def _widen_for_doubles(
    trusted: TrustedCallable, own: Sequence[Array], dtypes: Sequence[str], found: Sequence[Measured]
) -> None:
    """Widen the bounds by a rounding of the weights, if the reference casts to float64 itself.

    The oracle then allows each operation only float64's rounding error, although a variant computes
    in a narrower type.
    """
    narrow = [dtype for dtype in dtypes if level(dtype) and dtype != "float64"]
    if narrow and trusted.held_floats and "float64" in _computed_in(trusted):
        nudged, _ = nudged_weights.measure(trusted, own, dtypes, max(map(spacing_at_one, narrow)))
        for output, other in zip(found, nudged, strict=True):
            output.bound[...] = namespace(output.bound).maximum(output.bound, other.bound)


def _can_widen(trusted: TrustedCallable) -> bool:
    """Whether the trusted callable can run in float64 and still compute the same function.

    A random torch function cannot, since torch draws other numbers in float64. In other libraries
    only the arguments can be widened, so one of them must be a float.
    """
    arguments = trusted.arguments
    if arguments.library == "torch":
        return not trusted.callee.is_random
    return any(is_float(dtype_of(values)) for values in arguments.values)


def _call(trusted: TrustedCallable) -> Call:
    return Call(trusted.arguments.values, trusted.mutated)


def _precisions(trusted: TrustedCallable) -> list[str]:
    """The float dtypes of the trusted callable's arguments and held tensors, the finest first."""
    floats = filter(level, map(dtype_of, (*trusted.arguments.values, *trusted.held_floats)))
    return sorted(floats, key=spacing_at_one) or ["float32"]


def _no_finer_than(finest: str, dtypes: Sequence[str]) -> list[str]:
    return [max(d, finest, key=spacing_at_one) if level(d) else d for d in dtypes]


def _in_float64(
    trusted: TrustedCallable, dtypes: Sequence[str], tolerance: Tolerance | None
) -> list[Measured]:
    arguments, call = trusted.arguments, _call(trusted)
    doubles = _precisions(trusted)[0] == "float64"
    levels = _no_finer_than("float64" if doubles else "float32", dtypes)
    if arguments.library == "torch":
        from kernelstudy.oracle.measured import of_torch

        with uncompiled():
            if not tolerance:
                tf32 = arguments.device == "cuda"
                return of_torch.measure(trusted.call, call, levels, arguments.device, tf32)
            exact = of_torch.exact(trusted.call, call, arguments.device)
    else:
        function = partial(_in_mlx, trusted) if arguments.library == "mlx" else trusted.call
        exact = of_numpy.evaluate(function, call)
        if not tolerance:
            return of_numpy.measure(function, call, levels, exact)
    return list(map(partial(_tolerated, tolerance), exact, dtypes))


def _from_its_arguments(
    trusted: TrustedCallable, own: Sequence[Array], levels: Sequence[str]
) -> list[Measured]:
    # The output's gradient is no argument, so no nudge moves a gradient that is only a sum of it.
    unmoved = {at for at, output in enumerate(trusted.outputs) if output.is_incidental}

    def on_wide(*wide: Array) -> list[Array]:
        pairs = zip(wide, trusted.arguments.values, strict=True)
        stored = [narrowed(array, dtype_of(like)) for array, like in pairs]
        results = trusted.run(stored)
        unmoved.difference_update([at for at in unmoved if not is_identical(own[at], results[at])])
        return _written_back(results, wide, trusted.mutated)

    found = of_numpy.measure(on_wide, _call(trusted), levels, list(map(widened, own)))
    for at in unmoved:
        nudged_weights.widen_unmoved(found[at], nudged_weights.longest_sum(trusted))
    return found


def _tolerated(tolerance: Tolerance, exact: Array, dtype: str) -> Measured:
    """The bound atol + rtol * |exact| for floats, and zero for integers."""
    (rtol, atol), xp = tolerance, namespace(exact)
    bound = rtol * abs(finite_part(exact)) + atol
    bound *= xp.isfinite(widened(exact)) if is_float(dtype) else 0
    return Measured(widened(exact), xp.asarray(bound), dtype)


def _confirm(trusted: TrustedCallable) -> list[str]:
    """Repeat the GPU's float64 run on the CPU. If that is impossible, return a caution.

    Raises ValueError if the two differ. `bounds_of` then checks against the callable's own results.
    """
    arguments = trusted.arguments
    if (arguments.library, arguments.device) != ("torch", "cuda"):
        return []
    if any(getattr(x, "is_cuda", False) for x in trusted.held_floats) or not arguments.places:
        return [_UNCONFIRMED]
    from kernelstudy.oracle.measured import of_torch

    def exact(values: Sequence[Array]) -> list[Array]:
        device = arguments.device if device_of(values[0]) else "cpu"
        return of_torch.exact(trusted.call, Call(values, call.mutated, sorts_picks=True), device)

    with uncompiled():
        agrees = is_confirmed(exact, (call := _call(trusted)).arguments, may_cut=True)
    if agrees is False:
        raise ValueError("its float64 differs between the CPU and the GPU")
    return [] if agrees else [_UNCONFIRMED]


def _is_far(trusted: TrustedCallable, found: Sequence[Measured], own: Sequence[Array]) -> bool:
    """Whether the float64 results are too far from `own` to be those of the same function.

    That happens if the function reads its tensors' memory directly, as a custom kernel does. A
    gradient that should be zero is pure rounding error, so gradients count only if most are far.
    """
    incidental = [x.is_incidental for x in trusted.outputs] + [False] * len(trusted.mutated)
    coarsest, far = _precisions(trusted)[-1], dict[bool, list[bool]]()
    for measured, values, is_incidental in zip(found, own, incidental, strict=True):
        dtype = _no_finer_than(coarsest, [dtype_of(values)])[0]
        spacing = spacing_at_one(dtype) if is_float(dtype) else 1 / _FAR_SPACINGS
        share = min(0.5, max(_FAR, _FAR_SPACINGS * spacing))
        far.setdefault(is_incidental, []).append(not is_near(values, measured.exact, share))
    return any(far.get(False, ())) or 2 * sum(far.get(True, ())) > sum(incidental)


def uncompiled() -> Any:
    import torch

    return torch.compiler.set_stance("force_eager") if DYNAMO in sys.modules else nullcontext()


def _in_mlx(trusted: TrustedCallable, *wide: Array) -> list[Array]:
    import mlx.core as mx

    with mx.stream(mx.cpu):  # MLX has no float64 on a GPU
        given = [mx.array(a, mx.float64) if a.dtype == np.float64 else mx.array(a) for a in wide]
        results = Call(given, trusted.mutated).results(trusted.call, given)
        found = (r.astype(mx.float64) if r.dtype == mx.bfloat16 else r for r in results)
        return _written_back(list(map(np.array, found)), wide, trusted.mutated)


def _written_back(
    results: list[Array], wide: Sequence[Array], mutated: Sequence[int]
) -> list[Array]:
    """Return the outputs in `results`, and copy the mutated arguments after them into `wide`."""
    count = len(results) - len(mutated)
    for index, after in zip(mutated, results[count:], strict=True):
        wide[index][...] = widened(after)
    return results[:count]
