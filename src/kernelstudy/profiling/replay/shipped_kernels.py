"""Recognize recorded calls that compute the same as a kernel that kernelstudy ships."""

import math
from dataclasses import dataclass

from kernelstudy.model.dtypes import DTYPES
from kernelstudy.profiling.calls import Call, Recording, Value, values_in
from kernelstudy.profiling.replay.input_values import inputs_of
from kernelstudy.profiling.replay.layouts import stored_form

# The code that calls each shipped GPU kernel. {0}, {1} and {2} are the names of its inputs.
ON_A_GPU = {
    "layernorm": "nn.layer_norm({0}, {1}.shape, {1}, {2}, eps)",
    "rmsnorm": "nn.rms_norm({0}, {1}.shape, {1}, eps)",
    "softmax": "nn.softmax({0}, -1)",
}

# Recordings with more calls than this, casts included, are not matched. Matching writes the
# output as a formula (`_factors`), whose length can double with each call, as in x = x * x.
_MOST_CALLS = 12


@dataclass(frozen=True)
class Shipped:
    name: str
    rows: int
    columns: int
    eps: float | None = None


def shipped_kernel(recording: Recording, dtype: str) -> Shipped | None:
    """The shipped kernel that computes this recording, or None.

    A shipped kernel takes contiguous rows and then weights, all in the study's `dtype`.
    """
    x, *weights = inputs = inputs_of(recording)
    fits = all(value.dtype == dtype and not stored_form(value)[1] for value in inputs)
    if not fits or not x.shape or len(recording.outputs) != 1 or dtype not in DTYPES:
        return None
    if recording.outputs[0].dtype not in ("", dtype) or any(
        w.shape != x.shape[-1:] for w in weights
    ):
        return None
    size = math.prod(x.shape[:-1]), x.shape[-1]
    if len(recording.calls) > _MOST_CALLS:
        return None
    if any(value in inputs for call in recording.calls for value in call.written):
        return None
    calls = [call for call in recording.calls if not _keeps_values(call, dtype)]
    first = calls[0].arguments if calls else {}
    match len(calls), len(weights), _factors(recording, dtype):
        case 1, 0, ["_softmax(0)"] if _is_last(first["dim"], x) and not first["half_to_float"]:
            return Shipped("softmax", *size)
        case 1, 2, ["native_layer_norm(0, 1, 2)"]:
            return Shipped("layernorm", *size, first["eps"])
        case 1, 1, ["_fused_rms_norm(0, 1)"] if first["eps"]:
            return Shipped("rmsnorm", *size, first["eps"])
        case 6, 1, ["0", "1", "rsqrt(add(mean(pow(0))))"] if eps := _epsilon(calls, x):
            return Shipped("rmsnorm", *size, eps)
    return None


def _keeps_values(call: Call, dtype: str) -> bool:
    """Whether `call` is a cast that rounds no more than the study's `dtype` does."""
    dtypes = {result.dtype for result in call.results if result}
    return call.short_name == "_to_copy" and dtypes <= {dtype, "float32", "float64"}


def _factors(recording: Recording, dtype: str) -> list[str]:
    """The output as a product, with its factors sorted, and each input written as its position.

    So `x.exp() * w` gives ["1", "exp(0)"]. Arguments that are not tensors are left out.
    """
    factors = {value: [str(place)] for place, value in enumerate(inputs_of(recording))}
    for call in recording.calls:
        name = call.short_name.rstrip("_")
        operands = [factors.get(value, ["?"]) for value in values_in(call.arguments.values())]
        if name == "mul" or _keeps_values(call, dtype):
            found = sorted(factor for operand in operands for factor in operand)
        else:
            found = [f"{name}({', '.join(map(' * '.join, operands))})"]
        factors |= dict.fromkeys(filter(None, call.results[:1]), found)
    return factors.get(recording.outputs[0], [])


def _is_last(axis: object, x: Value) -> bool:
    return axis in (-1, len(x.shape) - 1)


def _epsilon(calls: list[Call], x: Value) -> float | None:
    """eps, if the calls' pow, mean and add compute mean(x ** 2) + eps along the last axis."""
    by_name = {call.short_name.rstrip("_"): call.arguments for call in calls}
    square, mean, add = by_name["pow"], by_name["mean"], by_name["add"]
    axes, eps = mean.get("dim") or [], add["other"]
    is_of_rows = len(axes) == 1 and _is_last(axes[0], x) and mean.get("keepdim")
    is_norm = is_of_rows and square["exponent"] == 2 and add.get("alpha", 1) == 1
    return eps if is_norm and isinstance(eps, float) else None
