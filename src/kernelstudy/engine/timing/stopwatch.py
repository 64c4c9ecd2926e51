"""Make the `Record` of a step: its results, its duration, and how busy the machine was."""

import time
from collections.abc import Callable, Collection

from kernelstudy.base.files import FORMAT
from kernelstudy.engine.steps import Step
from kernelstudy.engine.timing.machine_load import ConditionsMeter
from kernelstudy.model.provenance import now
from kernelstudy.model.records import NO_MACHINE, Phase, Record


class Stopwatch:
    """Create one just before a step, and call `record` just after it."""

    def __init__(self, workers_cpu_s: Callable[[], float] = lambda: 0.0) -> None:
        """Start timing. `workers_cpu_s` returns the CPU time of our own workers so far."""
        self._started, self._start = now(), time.monotonic()
        self._meter = ConditionsMeter(workers_cpu_s)

    def record(self, phase: Phase, round: int, step: Step, stored: Collection[str] = ()) -> Record:
        """Return the step's record, without the arrays whose keys are already in `stored`.

        The caller fills in the run, the shard, the machine and the versions.
        """
        return Record(
            format=FORMAT,
            run="",
            phase=phase,
            shard=0,
            round=round,
            started=self._started,
            seconds=float(f"{time.monotonic() - self._start:.3f}"),
            machine=NO_MACHINE,
            versions={},
            conditions=self._meter.finish(),
            cases=step.cases,
            arrays={key: data for key, data in step.arrays.items() if key not in stored},
        )
