"""The exact results of a case of `bench`, and how far from them a variant may be."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kernelstudy.base.torch_private import DYNAMO
from kernelstudy.live import nudged_weights
from kernelstudy.live.yardstick import Yardstick
from kernelstudy.model.arrays import device_of, finite_part, is_near, namespace
from kernelstudy.model.dtypes import Array, dtype_of, is_float, narrowed, spacing_at_one, widened
from kernelstudy.oracle.confirming import is_confirmed
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import level
from kernelstudy.oracle.measured.spread import Measured

Tolerance: TypeAlias = tuple[float, float]  # rtol and atol
_FAR_SPACINGS, _FAR = 32, 0.01
_BOTH_SIDES = 2  # without float64, the yardstick has as much error as a variant
_UNCONFIRMED = "The CPU could not run the reference, to confirm its float64 on the GPU"
_NOT_WIDE = (
    "The reference does not run in float64, or gives quite other results there, so outputs were "
    "checked against its own"
)


@dataclass(frozen=True)
class Bounds:
    results: Sequence[Measured]
    doubts: Sequence[str] = ()
    rms_limits: Mapping[str, float] = field(default_factory=dict)  # see `Operator`


def bounds_of(
    yardstick: Yardstick, own: Sequence[Array], dtypes: Sequence[str], tolerance: Tolerance | None
) -> Bounds:
    """The exact values and bounds: from a reference in float64, or else from `own`.

    `own` has the yardstick's results in its own precision. `dtypes` are the variants'.
    """
    is_reference = not yardstick.callee.name
    if is_reference and _can_widen(yardstick):
        with suppress(Exception):  # a Triton kernel has no float64, and memory may run out
            doubts = _confirm(yardstick)
            found = _in_float64(yardstick, dtypes, tolerance)
            if yardstick.arguments.library == "numpy" or not _is_far(yardstick, found, own):
                if not tolerance:
                    _widen_for_doubles(yardstick, own, dtypes, found)
                return Bounds(found, doubts)
    doubts = [_NOT_WIDE] if is_reference and _can_widen(yardstick) else []
    if tolerance:
        return Bounds(list(map(partial(_tolerated, tolerance), own, dtypes)), doubts)
    # Its steps cannot be seen, so any of them may round as its coarsest tensor does.
    given = _precisions(yardstick)[-1]
    coarsest = max([given, *_computed_in(yardstick)], key=spacing_at_one)
    levels, limits = _no_finer_than(coarsest, dtypes), dict[str, float]()
    if yardstick.held_floats or coarsest != given:
        rounded_to = "" if coarsest == given else coarsest
        found, limits = nudged_weights.measure(yardstick, own, levels, rounded_to)
    else:
        found = _from_its_arguments(yardstick, own, levels)
    for output in found:
        output.bound[...] *= _BOTH_SIDES
    return Bounds(found, doubts, limits)


def _computed_in(yardstick: Yardstick) -> set[str]:
    """The float dtypes of the yardstick's intermediates. Empty unless it uses torch."""
    if yardstick.arguments.library != "torch":
        return set()
    from kernelstudy.live.precisions import computed_in

    with suppress(Exception), _uncompiled():
        return computed_in(lambda: yardstick.call(*yardstick.arguments.copies()))
    return set()


def _widen_for_doubles(
    yardstick: Yardstick, own: Sequence[Array], dtypes: Sequence[str], found: Sequence[Measured]
) -> None:
    """Widen the bounds by a rounding of the weights, if the reference casts to float64 itself.

    Its operations then get only float64's nudges, although a variant computes in a narrower type.
    """
    narrow = [dtype for dtype in dtypes if level(dtype) and dtype != "float64"]
    if narrow and yardstick.held_floats and "float64" in _computed_in(yardstick):
        coarsest = max(narrow, key=spacing_at_one)
        nudged, _ = nudged_weights.measure(yardstick, own, dtypes, coarsest)
        for output, other in zip(found, nudged, strict=True):
            output.bound[...] = namespace(output.bound).maximum(output.bound, other.bound)


def _can_widen(yardstick: Yardstick) -> bool:
    """Whether the yardstick can run in float64 and still compute the same function.

    A random torch function cannot, since torch draws other numbers in float64. In other libraries
    only the arguments can be widened, so one of them must be a float.
    """
    arguments = yardstick.arguments
    if arguments.library == "torch":
        return not yardstick.callee.is_random
    return any(is_float(dtype_of(values)) for values in arguments.values)


def _call(yardstick: Yardstick) -> Call:
    return Call(yardstick.arguments.values, yardstick.mutated)


def _precisions(yardstick: Yardstick) -> list[str]:
    """The float dtypes of the yardstick's arguments and held tensors, the finest first."""
    held = (str(x.dtype).rpartition(".")[2] for x in yardstick.held_floats)
    floats = filter(level, (*map(dtype_of, yardstick.arguments.values), *held))
    return sorted(floats, key=spacing_at_one) or ["float32"]


def _no_finer_than(finest: str, dtypes: Sequence[str]) -> list[str]:
    return [max(d, finest, key=spacing_at_one) if level(d) else d for d in dtypes]


def _in_float64(
    yardstick: Yardstick, dtypes: Sequence[str], tolerance: Tolerance | None
) -> list[Measured]:
    arguments, call = yardstick.arguments, _call(yardstick)
    doubles = _precisions(yardstick)[0] == "float64"
    levels = _no_finer_than("float64" if doubles else "float32", dtypes)
    if arguments.library == "torch":
        from kernelstudy.oracle.measured import of_torch

        with _uncompiled():
            if not tolerance:
                return of_torch.measure(yardstick.call, call, levels, arguments.device)
            exact = of_torch.exact(yardstick.call, call, arguments.device)
    else:
        function = partial(_in_mlx, yardstick) if arguments.library == "mlx" else yardstick.call
        exact = of_numpy.evaluate(function, call)
        if not tolerance:
            return of_numpy.measure(function, call, levels, exact)
    return list(map(partial(_tolerated, tolerance), exact, dtypes))


def _from_its_arguments(
    yardstick: Yardstick, own: Sequence[Array], levels: Sequence[str]
) -> list[Measured]:
    def on_wide(*wide: Array) -> list[Array]:
        pairs = zip(wide, yardstick.arguments.values, strict=True)
        stored = [narrowed(array, dtype_of(like)) for array, like in pairs]
        return _written_back(yardstick.run(stored), wide, yardstick.mutated)

    return of_numpy.measure(on_wide, _call(yardstick), levels, list(map(widened, own)))


def _tolerated(tolerance: Tolerance, exact: Array, dtype: str) -> Measured:
    """The bound atol + rtol * |exact| for floats, and zero for integers."""
    (rtol, atol), xp = tolerance, namespace(exact)
    bound = rtol * abs(finite_part(exact)) + atol
    bound *= xp.isfinite(widened(exact)) if is_float(dtype) else 0
    return Measured(widened(exact), xp.asarray(bound), dtype)


def _confirm(yardstick: Yardstick) -> list[str]:
    """Check the GPU's float64 on the CPU. Return a doubt if that is impossible.

    Raises ValueError if the two differ.
    """
    arguments = yardstick.arguments
    if (arguments.library, arguments.device) != ("torch", "cuda"):
        return []
    if any(getattr(x, "is_cuda", False) for x in yardstick.held_floats) or not arguments.places:
        return [_UNCONFIRMED]
    from kernelstudy.oracle.measured import of_torch

    def exact(values: Sequence[Array]) -> list[Array]:
        device = arguments.device if device_of(values[0]) else "cpu"
        return of_torch.exact(yardstick.call, Call(values, call.mutated), device)

    with _uncompiled():
        agrees = is_confirmed(exact, (call := _call(yardstick)).arguments, may_cut=True)
    if agrees is False:
        raise ValueError("its float64 differs between the CPU and the GPU")
    return [] if agrees else [_UNCONFIRMED]


def _is_far(yardstick: Yardstick, found: Sequence[Measured], own: Sequence[Array]) -> bool:
    """Whether the float64 results are too far from `own` to be those of the same function.

    That happens if the function reads its tensors' memory directly, as a custom kernel does. A
    gradient that should be zero is pure rounding error, so gradients count only if most are far.
    """
    incidental = [x.is_incidental for x in yardstick.outputs] + [False] * len(yardstick.mutated)
    coarsest, far = _precisions(yardstick)[-1], dict[bool, list[bool]]()
    for measured, values, is_incidental in zip(found, own, incidental, strict=True):
        dtype = _no_finer_than(coarsest, [dtype_of(values)])[0]
        spacing = spacing_at_one(dtype) if is_float(dtype) else 1 / _FAR_SPACINGS
        share = min(0.5, max(_FAR, _FAR_SPACINGS * spacing))
        far.setdefault(is_incidental, []).append(not is_near(values, measured.exact, share))
    return any(far.get(False, ())) or 2 * sum(far.get(True, ())) > sum(incidental)


def _uncompiled() -> Any:
    import torch

    return torch.compiler.set_stance("force_eager") if DYNAMO in sys.modules else nullcontext()


def _in_mlx(yardstick: Yardstick, *wide: Array) -> list[Array]:
    import mlx.core as mx

    with mx.stream(mx.cpu):  # its GPU has no float64
        given = [mx.array(a, mx.float64) if a.dtype == np.float64 else mx.array(a) for a in wide]
        results = Call(given, yardstick.mutated).results(yardstick.call, given)
        found = (r.astype(mx.float64) if r.dtype == mx.bfloat16 else r for r in results)
        return _written_back(list(map(np.array, found)), wide, yardstick.mutated)


def _written_back(
    results: list[Array], wide: Sequence[Array], mutated: Sequence[int]
) -> list[Array]:
    """Returns the outputs, and changes the arguments as the function changed its copies."""
    count = len(results) - len(mutated)
    for index, after in zip(mutated, results[count:], strict=True):
        wide[index][...] = widened(after)
    return results[:count]
