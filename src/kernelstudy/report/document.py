"""A report's content, independent of format. Strings are plain text, which each format escapes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

# Control characters, lone surrogates, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@dataclass(frozen=True)
class Column:
    title: str
    kind: Literal["name", "number", "verdict", "prose"] = "name"  # only prose wraps


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Claim:
    """One result: a sentence that is shown in bold, the figures behind it, and its cause."""

    text: str
    detail: str = ""
    why: str = ""
    is_loss: bool = False

    @property
    def reasons(self) -> list[str]:
        return list(filter(None, [self.detail, self.why and f"Why: {self.why.rstrip('.')}."]))


@dataclass(frozen=True)
class Listing:
    """A block of code. If it has a title, the HTML page folds it, and other formats omit it."""

    text: str
    title: str = ""


@dataclass(frozen=True)
class Plot:
    name: str  # the name of its files under plots/, without .svg or .pdf
    caption: str


@dataclass(frozen=True)
class Plots:
    plots: Sequence[Plot]


Block: TypeAlias = str | Claim | Bullets | Table | Listing | Plots


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    question: str
    sections: Sequence[Section]


def names(*titles: str) -> list[Column]:
    return [Column(title) for title in titles]


def numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def prose(*titles: str) -> list[Column]:
    return [Column(title, "prose") for title in titles]


def table(
    title: str, columns: Sequence[Column], rows: Iterable[Sequence[str]], note: str = ""
) -> list[Table]:
    """A list of one table, without its empty columns. The list is empty if there are no rows."""
    listed = list(rows)
    kept = [index for index in range(len(columns)) if any(row[index] for row in listed)]
    cells = [[row[index] for index in kept] for row in listed]
    return [Table(title, [columns[index] for index in kept], cells, note)] if listed else []


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))
