"""Google Benchmark's --benchmark_out. A repetition is a round, and its time is `real_time`."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from kernelstudy.importing.tools.benchmarks import Benchmark, Round, Tool, places_at_slashes

# Parts of a name that say how long a benchmark ran, and not what it ran. They are removed.
_EFFORT = re.compile(r"/(?:repeats|iterations|min_time|min_warmup_time):[^/]*")
_SUMMARIES = (
    "holds only summaries (mean, median and so on), and no repetition's own time. Run it again "
    "without --benchmark_report_aggregates_only or ReportAggregatesOnly()."
)


class _Entry(msgspec.Struct):
    run_name: str
    run_type: Literal["iteration", "aggregate"]
    family_index: int = 0
    per_family_instance_index: int = 0
    iterations: int | None = None
    real_time: float | None = None
    time_unit: Literal["ns", "us", "ms", "s"] | None = None
    aggregate_name: str = ""
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False


class _File(msgspec.Struct):
    benchmarks: list[_Entry]


def _read(document: Any) -> Iterator[Benchmark]:
    groups: dict[tuple[str, int, int], list[_Entry]] = {}
    for entry in msgspec.convert(document, _File).benchmarks:
        # Skip the complexity fits, which describe a whole family of benchmarks and no single case.
        if entry.aggregate_name not in ("BigO", "RMS"):
            key = entry.run_name, entry.family_index, entry.per_family_instance_index
            groups.setdefault(key, []).append(entry)
    for (run_name, _, _), entries in groups.items():
        name = _EFFORT.sub("", run_name)
        yield Benchmark(name, places_at_slashes(name), *_rounds(entries))


def _rounds(entries: list[_Entry]) -> tuple[list[Round], str]:
    """A benchmark's rounds, and the reason why it cannot be compared, or ""."""
    rounds = []
    for entry in entries:
        if entry.error_occurred:
            return [], (
                f"failed with {entry.error_message[:200]!r}. Fix it, or leave it out with "
                "--benchmark_filter."
            )
        if entry.run_type == "iteration" and not entry.skipped:
            if entry.real_time is None or entry.time_unit is None:
                return [], "lacks `real_time` or `time_unit`. Import the file as it was written."
            rounds.append(Round([entry.real_time], entry.iterations, entry.time_unit))
    return rounds, _SUMMARIES if all(entry.run_type == "aggregate" for entry in entries) else ""


TOOL = Tool("Google Benchmark", "benchmarks", "context", _read)
