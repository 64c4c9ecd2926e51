"""Will a study's replay take as long as the same call in the model, and if not, why not?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from kernelstudy.devices.host_memory import cache_bytes
from kernelstudy.model.dtypes import as_tensor
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.model.records import Breakdown
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.operator import Operator
from kernelstudy.report.wording import significant
from kernelstudy.variants.calls.breakdown import timed
from kernelstudy.variants.calls.gpu_kernels import with_kernels

_CLOSE, _TRIES, _CACHES, _LINE_BYTES = 0.2, 3, 2, 64


@dataclass(frozen=True)
class Alone:
    """The time of one call of a replay. On CUDA it is that of its kernels."""

    warm_us: float
    cold_us: float  # just after the caches were flushed

    def caches_explain(self, time_us: float) -> bool:
        least_us, most_us = sorted((self.warm_us, self.cold_us))
        return least_us * (1 - _CLOSE) <= time_us <= most_us * (1 + _CLOSE)

    def remark(self, in_the_model_us: float, device: str) -> str:
        """Blank if the study's replay, which is cold on CUDA and warm on a CPU, will be close."""
        ratio = (self.cold_us if device == "cuda" else self.warm_us) / in_the_model_us
        if abs(ratio - 1) <= _CLOSE:
            return ""
        if not self.caches_explain(in_the_model_us):
            reason = "The caches do not explain that."
        elif device == "cuda":
            reason = "In the model, it finds some of its inputs in L2."
        else:
            reason = "In the model, other operators push its data and code out of the caches."
        return (
            f"A replay takes {ratio:.2f} times its {significant(in_the_model_us)} us in the model: "
            f"{significant(self.warm_us)} us with warm caches, and {significant(self.cold_us)} "
            f"with cold ones. {reason}"
        )


def time_alone(operator: Operator, problem: Problem, device: str) -> Alone | None:
    """None if the profiler sees no kernel, or the model leaves no room on the GPU.

    On CUDA, the caller must detach the profiler afterwards.
    """
    form = operator.forms["torch"](torch, problem.dims, problem.dtype)
    arrays = Inputs(problem, operator=operator).arrays("timed")
    gpu = torch.cuda.get_device_properties(device) if device == "cuda" else None
    size_bytes = _CACHES * (gpu.L2_cache_size if gpu else cache_bytes()[-1])
    try:
        tensors = [as_tensor(np.asarray(array)).to(device) for array in arrays]
        call = partial(form, *arguments(tensors, problem.scalars))
        lines = torch.zeros(size_bytes, dtype=torch.uint8, device=device)
        flush = (lines if gpu else lines[::_LINE_BYTES]).neg_
        found = Alone(_least_us(call, call, device), _least_us(flush, call, device))
    except torch.OutOfMemoryError:
        return None
    return found if found.warm_us and found.cold_us else None


def _least_us(before: Callable[[], object], call: Callable[[], object], device: str) -> float:
    def time_us() -> float:
        before()
        if device == "cpu":
            return timed(call).time_us
        return sum(kernel.time_us for kernel in with_kernels(Breakdown(0, 0, 0), call).operators)

    return min(time_us() for _ in range(_TRIES))
