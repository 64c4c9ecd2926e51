"""Recognize recorded calls that compute the same as a kernel that kernelstudy ships."""

import math
from dataclasses import dataclass

from kernelstudy.model.dtypes import DTYPES
from kernelstudy.profiling.calls import Call, Recording, Value
from kernelstudy.profiling.replay.input_values import inputs_of
from kernelstudy.profiling.replay.layouts import stored_form

# The code that calls each shipped GPU kernel. {0}, {1} and {2} are the names of its inputs.
ON_A_GPU = {
    "layernorm": "nn.layer_norm({0}, {1}.shape, {1}, {2}, eps)",
    "rmsnorm": "nn.rms_norm({0}, {1}.shape, {1}, eps)",
    "softmax": "nn.softmax({0}, -1)",
}
_WRITTEN_OUT_RMSNORM = ["pow", "mean", "add", "rsqrt", "mul", "mul"]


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
    calls = [call for call in recording.calls if call.short_name != "_to_copy"]
    names = [call.short_name.rstrip("_") for call in calls]
    first = calls[0].arguments if calls else {}
    if names == ["_softmax"] and _is_last(first["dim"], x) and not first["half_to_float"]:
        return Shipped("softmax", *size)
    if names == ["native_layer_norm"] and len(weights) == 2:
        return Shipped("layernorm", *size, first["eps"])
    if names == ["_fused_rms_norm"] and len(weights) == 1 and first["eps"]:
        return Shipped("rmsnorm", *size, first["eps"])
    if names == _WRITTEN_OUT_RMSNORM and len(weights) == 1 and (eps := _epsilon(calls, x)):
        return Shipped("rmsnorm", *size, eps)
    return None


def _is_last(axis: object, x: Value) -> bool:
    return axis in (-1, len(x.shape) - 1)


def _epsilon(calls: list[Call], x: Value) -> float | None:
    """eps, if the calls compute x * rsqrt(mean(x ** 2) + eps) * w along the last axis."""
    square, mean, add = (call.arguments for call in calls[:3])
    axes, eps = mean.get("dim") or [], add["other"]
    is_norm = square["exponent"] == 2 and len(axes) == 1 and _is_last(axes[0], x)
    return eps if is_norm and isinstance(eps, float) else None
