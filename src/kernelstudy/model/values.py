"""What the value of a study's key may be. `allows` judges a value as a run stores it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Whole:
    low: int
    high: int


@dataclass(frozen=True)
class Number:
    low: float
    high: float


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]


@dataclass(frozen=True)
class Registered:
    """A name from a table that a later layer keeps. A run outlives changes to that table."""

    table: str


@dataclass(frozen=True)
class Flag:
    """True or false."""


@dataclass(frozen=True)
class Text:
    pattern: str = ""  # of all of it


@dataclass(frozen=True)
class Scalar:
    """Any text, number or boolean, and nothing too."""


@dataclass(frozen=True)
class Listed:
    """A list, for which a single item may stand."""

    item: "Value"


@dataclass(frozen=True)
class Table:
    item: "Value"
    key: Text = Text()
    least: int = 0
    most: int = 20_000  # as many values as a study file can hold


@dataclass(frozen=True)
class Keys:
    """A map of known keys."""

    values: Mapping[str, "Value"]
    required: tuple[str, ...] = ()


@dataclass(frozen=True)
class Either:
    forms: tuple["Value", ...]


Value: TypeAlias = (
    Whole | Number | Choice | Registered | Flag | Text | Scalar | Listed | Table | Keys | Either
)


def either(*forms: Value) -> Either:
    return Either(forms)


def per_operator(value: Value) -> Either:
    """One value for every operator, or a map from operator to value."""
    return either(value, Table(value))


def allows(value: Value, stored: Any) -> bool:
    match value:
        case Whole(low, high) | Number(low, high):
            return isinstance(stored, int | float) and low <= stored <= high
        case Choice(options):
            return stored in options
        case Flag():
            return isinstance(stored, bool)
        case Text(pattern):
            return isinstance(stored, str) and bool(not pattern or re.fullmatch(pattern, stored))
        case Registered():
            return isinstance(stored, str)
        case Scalar():
            return isinstance(stored, str | int | float)
        case Listed(item):
            items = stored if isinstance(stored, tuple | list) else [stored]
            return all(allows(item, each) for each in items)
        case Table(item, key):
            return isinstance(stored, dict) and all(
                allows(key, name) and allows(item, each) for name, each in stored.items()
            )
        case Keys(values):
            return all(allows(values[name], getattr(stored, name)) for name in values)
        case Either(forms):
            return any(allows(form, stored) for form in forms)
