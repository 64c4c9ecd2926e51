"""Read hyperfine's --export-json. Each run of a command is a new process, so it is one round."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any, Literal

import msgspec

from kernelstudy.importing.tools.benchmarks import ONLY_CASE, Benchmark, Place, Round, Tool

_MAX_OCCURRENCES = 6


class _Result(msgspec.Struct):
    command: str
    times: list[float] = []
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _File(msgspec.Struct):
    results: list[_Result]


class _Seconds(msgspec.Struct):
    value: float
    unit: Literal["second"]


class _Measurement(msgspec.Struct):
    time_wall_clock: _Seconds
    exit_code: int | None = None


class _Parameter(msgspec.Struct):
    value: str


class _Result2(msgspec.Struct):
    """A result in hyperfine 2's format. Version 1 wrote a given `name` in place of `command`."""

    command: str
    name: str | None = None
    measurements: list[_Measurement] = []
    parameters: dict[str, _Parameter] = {}


class _File2(msgspec.Struct):
    schema_version: Literal[2]
    results: list[_Result2]


def _results(document: Any) -> list[_Result]:
    if "schema_version" not in document:
        return msgspec.convert(document, _File).results
    return [
        _Result(
            result.name or result.command,
            [run.time_wall_clock.value for run in result.measurements],
            [run.exit_code for run in result.measurements],
            {name: parameter.value for name, parameter in result.parameters.items()},
        )
        for result in msgspec.convert(document, _File2).results
    ]


def _read(document: Any) -> Iterator[Benchmark]:
    results = _results(document)
    counts = Counter(result.command for result in results)
    for result in results:
        case = " ".join(f"{name}={value}" for name, value in result.parameters.items())
        # If one command text appears several times, only its parameters tell the results apart, so
        # they name the case.
        usual = case if case and counts[result.command] > 1 else ONLY_CASE
        places = [Place(result.command, usual), *(Place(t, case) for t in _as_typed(result))]
        rounds = [Round([time_s], 1) for time_s in result.times]
        yield Benchmark(result.command, places, rounds, _problem(result))


def _as_typed(result: _Result) -> Iterator[str]:
    """Yield each command template that the user may have typed.

    If the user typed `gzip -{n} a1`, the file has only `gzip -1 a1` and n=1. It does not say which
    1 is the parameter, so every reading is yielded, and --compare may name any of them.
    """
    names = {value: name for name, value in result.parameters.items() if value}
    if not names:
        return
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pieces = re.split(f"({values})", result.command, maxsplit=_MAX_OCCURRENCES)
    readings = ([f"{{{names[p]}}}", p] if index % 2 else [p] for index, p in enumerate(pieces))
    for typed in map("".join, product(*readings)):
        if typed != result.command:
            yield typed


def _problem(result: _Result) -> str:
    if failures := sum(code != 0 for code in result.exit_codes):
        return (
            f"failed in {failures} of {len(result.exit_codes)} runs. Fix it, or add `|| true` to a "
            "command whose exit status means nothing."
        )
    if not result.times:
        return (
            "holds only summaries, and no run's own time. Import the file that --export-json wrote."
        )
    if 0 in result.times:
        return (
            "has a time of 0, since hyperfine subtracts the time that a shell takes to start. "
            "Run it again with --shell=none."
        )
    return ""


TOOL = Tool("hyperfine", "results", "command", _read)
