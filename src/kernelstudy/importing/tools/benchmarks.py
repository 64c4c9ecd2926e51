"""The common form into which every tool's results are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

ONLY_CASE = "all"  # the case's name, for a benchmark whose own name has no part for the case


class Place(NamedTuple):
    variant: str
    case: str


@dataclass(frozen=True)
class Round:
    """Times that were taken together, and so are not independent of each other."""

    times: Sequence[float]  # each is the time of one call
    calls: int | None = None
    unit: str = "s"


@dataclass(frozen=True)
class Benchmark:
    name: str
    # The ways to split its name into a variant and a case, the usual one first. `--compare` picks
    # one.
    places: Sequence[Place]
    rounds: Sequence[Round]
    problem: str = ""  # why it cannot be compared, with the remedy


@dataclass(frozen=True)
class Tool:
    name: str
    # `results` is the key of its list of results. `mark` is a key that only this tool writes, at
    # the top of the file or in a result.
    results: str
    mark: str
    read: Callable[[Any], Iterable[Benchmark]]


def places_at_slashes(name: str) -> list[Place]:
    """Each way to split a name into (variant, case): (a, b/c), (a/b, c) and (a/b/c, all)."""
    parts = name.split("/", maxsplit=8)
    return [
        Place("/".join(parts[:count]), "/".join(parts[count:]) or ONLY_CASE)
        for count in range(1, len(parts) + 1)
    ]
