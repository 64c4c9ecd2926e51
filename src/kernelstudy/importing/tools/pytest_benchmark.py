"""Read pytest-benchmark's --benchmark-json. Each of its rounds becomes a round with one sample."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from kernelstudy.importing.tools.benchmarks import ONLY_CASE, Benchmark, Place, Round, Tool

_SUMMARIES = (
    "holds only summaries (mean, median and so on), and no round's own time. Write the file with "
    "--benchmark-json, or add --benchmark-save-data."
)
_MAX_PARAMETERS = 8


class _Stats(msgspec.Struct):
    data: list[float] = []
    iterations: int | None = None


class _Test(msgspec.Struct):
    name: str
    fullname: str
    stats: _Stats


class _File(msgspec.Struct):
    benchmarks: list[_Test]


def _read(document: Any) -> Iterator[Benchmark]:
    tests = msgspec.convert(document, _File).benchmarks
    counts = Counter(test.name for test in tests)
    for test in tests:
        name = test.name if counts[test.name] == 1 else test.fullname
        rounds = [Round([time_s], test.stats.iterations) for time_s in test.stats.data]
        yield Benchmark(name, list(_places(name)), rounds, "" if rounds else _SUMMARIES)


def _places(name: str) -> Iterator[Place]:
    """Each way to split a test's name into a variant and a case.

    `test[a-b]` is variant `test` in case `a-b`, or variant `a` in case `test[b]`, and so on.
    """
    function, _, parameters = name.removesuffix("]").partition("[")
    yield Place(function, parameters or ONLY_CASE)
    if parameters:
        yield Place(name, ONLY_CASE)
        parts = parameters.split("-", maxsplit=_MAX_PARAMETERS)
        for index, part in enumerate(parts):
            rest = "-".join(parts[:index] + parts[index + 1 :])
            yield Place(part, f"{function}[{rest}]" if rest else function)


TOOL = Tool("pytest-benchmark", "benchmarks", "machine_info", _read)
