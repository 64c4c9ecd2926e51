"""The tolerance that a GPU MODE task allows, and the bound that follows from it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.base.frameworks.torch_private import pytree
from kernelstudy.model.arrays import finite_part, largest
from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import HardClass
from kernelstudy.problems.files.reference import FileOracle

_FLOAT16_ROUNDING = 2.0**-11  # half an ulp at 1, in float16 and in TF32
_BEYOND_16_BITS = ("large", "offset", "negative", "spiked")


class TaskOracle(FileOracle):
    def bounds(self, problem: Problem, call: Call, found: Sequence[Measured]) -> list[Array]:
        """The task's tolerance plus the measured bound, since `ref_kernel` has its own error."""
        rtol, atol = problem.tolerance or (0, 0)
        return [
            x.bound + atol + rtol * abs(finite_part(x.exact)) if is_float(x.dtype) else x.bound
            for x in found
        ]


def within_tolerance(hard: HardClass) -> HardClass:
    """Skip an edge case that breaks 16-bit floats, if the task's tolerance lets a kernel use them.

    Such an edge case overflows or cancels in 16 bits.
    """
    if hard.name not in _BEYOND_16_BITS:
        return hard
    return replace(
        hard, turns=lambda x: [] if x.foreign and x.foreign.allows_16_bits else hard.turns(x)
    )


def allows_16_bits(rtol: float, atol: float, result: object) -> bool:
    """Whether the tolerance lets a kernel round a wider float tensor of `result` to 16 bits.

    That is so if rtol + atol / max(1, the tensor's largest magnitude) >= 2^-11.
    """
    import torch

    (leaves,) = pytree("tree_leaves")
    floats = (x for x in leaves(result) if torch.is_tensor(x) and x.is_floating_point())
    sizes = (largest(x.detach().nan_to_num(0, 0, 0).abs_()) for x in floats if x.itemsize > 2)
    return any(rtol + atol / max(size, 1) >= _FLOAT16_ROUNDING for size in sizes)


def tolerance_of(check: Callable[[], object]) -> tuple[float, float] | None:
    """The `rtol` and `atol` in `check` that have the smallest sum, or None if it uses none.

    Tasks state them in many ways, and some compute them from the size. So this runs `check`, and
    records the arguments of every call that takes both.
    """
    seen: list[tuple[float, float]] = []

    def watch(frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if event == "call" and {"rtol", "atol"} <= set(parameters):
            rtol, atol = frame.f_locals["rtol"], frame.f_locals["atol"]
            if isinstance(rtol, int | float) and isinstance(atol, int | float):
                seen.append((float(rtol), float(atol)))

    def note_builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record the tolerances of allclose and isclose, which `watch` misses, as they are C++."""
        if getattr(function, "__name__", "") in ("allclose", "isclose"):
            given = dict(zip(("rtol", "atol"), args[2:], strict=False)) | kwargs
            seen.append((float(given.get("rtol", 1e-5)), float(given.get("atol", 1e-8))))
        return function(*args, **kwargs)

    profiler = sys.getprofile()
    sys.setprofile(watch)
    try:
        with intercepting(note_builtin):
            check()
    finally:
        sys.setprofile(profiler)
    return min(seen, key=sum, default=None)
