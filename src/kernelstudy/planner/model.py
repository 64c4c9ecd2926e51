"""The cost model, which predicts a CPU kernel's time from counts of its operations.

The time is the sum of count × cost over TERMS (counts.py) for the busiest thread, plus the same
over TASK_TERMS for waking and sharing threads. At the `e2e` boundary, the overhead of a call from
Python (`dispatch_ns`) is added.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.model.records import Machine
from kernelstudy.model.study import Case, Param
from kernelstudy.planner.attention import count_attention
from kernelstudy.planner.counts import TERMS, Spread
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.rows import REGIONS, count_rows
from kernelstudy.planner.settings import Settings, candidates

MODELLED = (*REGIONS, "attention")  # other CPU kernels keep their default params
# The extra terms of running on several threads. The last two model contention: their counts are the
# thread's own compute or memory time in ns, times the number of other threads.
TASK_TERMS = (
    "activation",
    "further thread",
    "further task",
    "ns of shared core",
    "ns of shared memory",
)
_MEMORY = slice(TERMS.index("byte past L2"), None)


@dataclass(frozen=True)
class Calibration:
    """The fitted costs of one kind of machine."""

    format: int
    machine: Machine
    compiler: str
    hardware: Hardware
    runs: tuple[str, ...]  # the runs that the costs were fitted to, each as <study>/<run>
    fitted: tuple[tuple[str, Shape], ...]  # the operators and shapes that those runs timed
    native_ns: dict[str, float]  # the cost of each of TERMS
    task_ns: dict[str, float]
    dispatch_ns: float
    # Stream the stores of a call that moves this many bytes or more; 0 leaves it to the kernel.
    stream_bytes: int = 0

    @cached_property
    def costs_ns(self) -> Array:
        return np.array([*map(self.native_ns.get, TERMS), *map(self.task_ns.get, TASK_TERMS)])


def native_counts(
    case: Case, threads: int, settings: Settings, hardware: Hardware
) -> tuple[Array, Spread]:
    """Count each of TERMS (rows) for each setting (columns), and split the work over threads."""
    count = count_attention if case.op == "attention" else count_rows
    counter, work = count(case, threads, settings, hardware)
    counter.add("call", 1)
    return counter.counts, work


def task_counts(native_ns: Array, work: Spread) -> Array:
    """The count of each of TASK_TERMS for each setting. `native_ns` has a row for each of TERMS."""
    others, memory_ns = work.threads - 1, native_ns[_MEMORY].sum(axis=0)
    core_ns = native_ns.sum(axis=0) - memory_ns
    return np.array([others > 0, others, work.tasks - 1, others * core_ns, others * memory_ns])


def all_counts(calibration: Calibration, case: Case, threads: int, settings: Settings) -> Array:
    native, work = native_counts(case, threads, settings, calibration.hardware)
    native_ns = native * calibration.costs_ns[: len(TERMS), None]
    return np.concatenate([native, task_counts(native_ns, work)])


def predict_us(calibration: Calibration, case: Case, threads: int, settings: Settings) -> Array:
    total_ns: Array = calibration.costs_ns @ all_counts(calibration, case, threads, settings)
    return (total_ns + calibration.dispatch_ns * (case.boundary == "e2e")) / 1000


def choose(calibration: Calibration, case: Case, threads: int) -> tuple[dict[str, Param], float]:
    """The setting with the least predicted time, and that time in µs. A tie goes to the first."""
    settings = candidates(threads)
    times_us = predict_us(calibration, case, threads, settings)
    best = int(times_us.argmin())
    params = dict(settings.params[best])
    if calibration.stream_bytes and case.op in REGIONS:
        params["stream"] = case.problem.moved_bytes >= calibration.stream_bytes
    return params, float(times_us[best])
