"""Check that a call, replayed alone, takes as long as in the model, and explain any gap."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

import numpy as np
import torch

from kernelstudy.devices.host_memory import cache_bytes, release_free_pages
from kernelstudy.model.dtypes import as_tensor
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.model.records import Breakdown
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.operator import Operator
from kernelstudy.report.wording import significant
from kernelstudy.variants.calls.breakdown import timed
from kernelstudy.variants.calls.gpu_kernels import with_kernels

_CLOSE = 0.2  # a replay whose time is within this share of the model's needs no explanation
_CACHES = 2  # a flush writes to a buffer of this many times the last-level cache's size
_TRIES, _LINE_BYTES = 3, 64


class Reason(Enum):
    """Why a replay's time differs from that of the same call in the model."""

    EVICTED = "In the model, other operators push its data and code out of the caches."
    FRESH_PAGES = "Fresh pages for its outputs, with cold caches, would account for that."
    IN_L2 = "In the model, it finds some of its inputs in L2."
    UNKNOWN = "Neither the caches nor fresh pages explain that."


@dataclass(frozen=True)
class Alone:
    """The time of one call, replayed outside the model. On CUDA it is that of its kernels."""

    device: str
    warm_us: float
    cold_us: float  # just after the caches were flushed
    fresh_us: float = 0.0  # CPU only: cold caches, and malloc's free pages returned to the system

    @property
    def in_a_study_us(self) -> float:
        return self.cold_us if self.device == "cuda" else self.warm_us

    def reason(self, in_the_model_us: float) -> Reason | None:
        """Why the replay's time differs from that in the model, or None if it is within 20%."""
        if abs(self.in_a_study_us / in_the_model_us - 1) <= _CLOSE:
            return None
        is_slower = self.in_a_study_us > in_the_model_us
        if self.device == "cuda":
            is_reached = is_slower and self.warm_us <= in_the_model_us * (1 + _CLOSE)
            return Reason.IN_L2 if is_reached else Reason.UNKNOWN
        least_us = in_the_model_us * (1 - _CLOSE)
        if is_slower or max(self.cold_us, self.fresh_us) < least_us:
            return Reason.UNKNOWN
        return Reason.EVICTED if self.cold_us >= least_us else Reason.FRESH_PAGES

    def remark(self, in_the_model_us: float) -> str:
        if not (reason := self.reason(in_the_model_us)):
            return ""
        fresh = f", {significant(self.fresh_us)} on fresh pages" if self.fresh_us else ""
        return (
            f"It takes {significant(in_the_model_us)} us in the model, and alone "
            f"{significant(self.warm_us)} with warm caches, {significant(self.cold_us)} with cold "
            f"ones{fresh}. {reason.value}"
        )


def time_alone(operator: Operator, problem: Problem, device: str) -> Alone | None:
    """Time a replay. None if the profiler sees no kernel, or if the GPU runs out of memory.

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

        def renew() -> None:
            release_free_pages()
            flush()

        befores = [call, flush] if gpu else [call, flush, renew]
        found = Alone(device, *(_least_us(before, call, device) for before in befores))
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
