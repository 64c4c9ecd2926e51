"""pyperf's --output. A worker process is a round, and its values are that round's samples."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kernelstudy.importing.tools.benchmarks import Benchmark, Round, Tool, places_at_slashes

_VERSIONS = (5, 6, "1.0")  # the formats that pyperf itself can read


class _Metadata(msgspec.Struct):
    name: str
    unit: str = "second"
    loops: int | None = None
    inner_loops: int = 1


class _Run(msgspec.Struct):
    values: list[float] = []  # empty in a calibration run; warm-ups are stored elsewhere
    samples: list[float] = []  # what format 5 calls the values
    metadata: dict[str, Any] = {}


class _Benchmark(msgspec.Struct):
    runs: list[_Run]
    metadata: dict[str, Any] = {}
    common_metadata: dict[str, Any] = {}  # what format 5 calls the metadata


class _File(msgspec.Struct):
    version: str | int
    benchmarks: list[_Benchmark]
    metadata: dict[str, Any] = {}


def _read(document: Any) -> Iterator[Benchmark]:
    file = msgspec.convert(document, _File)
    if file.version not in _VERSIONS:
        raise msgspec.ValidationError(f"its format is {file.version}, and not one of {_VERSIONS}")
    for benchmark in file.benchmarks:
        # pyperf moves metadata that all runs share up to the benchmark or the file, so merge them.
        shared = file.metadata | benchmark.common_metadata | benchmark.metadata
        about, rounds, problem = msgspec.convert(shared, _Metadata), [], ""
        for run in benchmark.runs:
            own = msgspec.convert(shared | run.metadata, _Metadata)
            if values := run.values or run.samples:
                rounds.append(Round(values, own.loops and own.loops * own.inner_loops))
        if about.unit != "second":
            problem = (
                f"has the unit {about.unit[:40]!r}, which is not a time. Run it again without "
                "--track-memory or --tracemalloc."
            )
        elif not rounds:
            problem = "has only warm-ups, and no `values`. Run it again to its end."
        yield Benchmark(about.name, places_at_slashes(about.name), rounds, problem)


TOOL = Tool("pyperf", "benchmarks", "runs", _read)
