"""Give each of a tool's benchmarks its variant and case, and write them as rows of samples."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain

from kernelstudy.base.errors import InputError
from kernelstudy.importing.comparisons import pairs_of
from kernelstudy.importing.tools.benchmarks import Benchmark, Place
from kernelstudy.model.study import MAX_CASES
from kernelstudy.store.imported.samples import MAX_ROWS, NAME_CHARACTERS, is_name, plain_name
from kernelstudy.store.imported.sheet import TIME_EXPONENTS
from kernelstudy.store.imported.times import LEAST_US, MOST_US


def samples_table(label: str, benchmarks: Sequence[Benchmark], compare: Sequence[str]) -> bytes:
    """The samples as CSV. Each variant gets its own round numbers, since rounds are not paired."""
    if sum(len(round.times) for b in benchmarks for round in b.rounds) > MAX_ROWS:
        raise InputError(f"{label}: a run has at most {MAX_ROWS:,} samples. Split it by case.")
    text, numbers = io.StringIO(), Counter[str]()
    writer = csv.writer(text)
    writer.writerow(["case", "variant", "round", "sample", "calls", "time_us"])
    for place, benchmark in _placed(label, benchmarks, compare):
        case = place.case.casefold()
        for number, round in enumerate(benchmark.rounds, numbers[case]):
            calls = round.calls if round.calls and round.calls > 0 else None
            for sample, time in enumerate(round.times):
                time_us = _in_us(time, round.unit)
                writer.writerow([place.case, place.variant, number, sample, calls, time_us])
        numbers[case] += len(benchmark.rounds)
        if len(numbers) > MAX_CASES:
            raise InputError(f"{label}: a run has at most {MAX_CASES} cases. Split it.")
    return text.getvalue().encode()


def _placed(
    label: str, benchmarks: Sequence[Benchmark], compare: Sequence[str]
) -> Iterator[tuple[Place, Benchmark]]:
    """Yield each benchmark that `compare` names, with its variant and case. Ignore the others."""
    benchmarks = [
        replace(b, places=[Place(*map(plain_name, place)) for place in b.places])
        for b in benchmarks
    ]
    # List each benchmark's usual split first, since an error suggests only from the first 100
    # names.
    usual = (b.places[0] for b in benchmarks)
    offered = chain(usual, (place for b in benchmarks for place in b.places))
    pairs = pairs_of(compare, (place.variant for place in offered), label)
    cases: dict[str, set[str]] = {side.casefold(): set() for pair in pairs for side in pair}
    placed = [(p, b) for b in benchmarks for p in b.places if p.variant.casefold() in cases]
    counts = Counter(_key(place) for place, _ in placed)
    for place, benchmark in placed:
        variant, case = key = _key(place)
        if problem := benchmark.problem or _problem(place, benchmark, counts[key]):
            raise InputError(f"{label}: {benchmark.name[:NAME_CHARACTERS]!r} {problem}")
        if benchmark.rounds:
            cases[variant].add(case)
            yield place, benchmark
    for a, b in pairs:
        if not cases[a.casefold()] & cases[b.casefold()]:
            raise InputError(
                f"{label}: '{a}' and '{b}' were timed in no case in common. Give their benchmarks "
                "the same arguments, or compare two benchmarks by their whole names."
            )


def _key(place: Place) -> Place:
    return Place(*map(str.casefold, place))


def _problem(place: Place, benchmark: Benchmark, count: int) -> str:
    if not all(map(is_name, place)):
        return f"needs a name of 1 to {NAME_CHARACTERS} printable characters. Rename it."
    if count > 1:
        return f"is there {count} times, if letter case is ignored. Give each a name of its own."
    for round in benchmark.rounds:
        for time in round.times:
            if not LEAST_US <= _in_us(time, round.unit) <= MOST_US:
                return f"has the time {time}, and a time must be positive and finite. Run it again."
    return ""


def _in_us(time: float, unit: str) -> float:
    """The time in microseconds. The decimal point is shifted exactly, as for a CSV file's times."""
    return float(Decimal(repr(time)).scaleb(TIME_EXPONENTS[f"time_{unit}"]))
