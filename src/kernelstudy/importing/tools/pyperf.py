"""pyperf's --output. A worker process is a round, and its values are that round's samples."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from kernelstudy.importing.tools.benchmarks import Benchmark, Round, Tool, places_at_slashes


class _Metadata(msgspec.Struct):
    name: str
    unit: str = "second"
    loops: int | None = None
    inner_loops: int = 1


class _Run(msgspec.Struct):
    values: list[float] = []  # none in a run that calibrates; warm-ups have a key of their own
    metadata: dict[str, Any] = {}


class _Benchmark(msgspec.Struct):
    runs: list[_Run]
    metadata: dict[str, Any] = {}


class _File(msgspec.Struct):
    version: Literal["1.0"]
    benchmarks: list[_Benchmark]
    metadata: dict[str, Any] = {}


def _read(document: Any) -> Iterator[Benchmark]:
    file = msgspec.convert(document, _File)
    for benchmark in file.benchmarks:
        # pyperf writes each key once, at the highest level at which it has one value.
        shared = file.metadata | benchmark.metadata
        about, rounds, problem = msgspec.convert(shared, _Metadata), [], ""
        for run in benchmark.runs:
            own = msgspec.convert(shared | run.metadata, _Metadata)
            if run.values:
                rounds.append(Round(run.values, own.loops and own.loops * own.inner_loops))
        if about.unit != "second":
            problem = (
                f"has the unit {about.unit[:40]!r}, which is not a time. Run it again without "
                "--track-memory or --tracemalloc."
            )
        elif not rounds:
            problem = "has only warm-ups, and no `values`. Run it again to its end."
        yield Benchmark(about.name, places_at_slashes(about.name), rounds, problem)


TOOL = Tool("pyperf", "benchmarks", "runs", _read)
