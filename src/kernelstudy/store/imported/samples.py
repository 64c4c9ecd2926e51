"""Imported samples as columns: parsed from a CSV file, and written as a run's samples.csv."""

import csv
import io
import re
import unicodedata
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.model.dtypes import Array
from kernelstudy.store.imported.sheet import OPTIONAL, Sheet
from kernelstudy.store.imported.times import read_times_us
from kernelstudy.store.run import SAMPLES_HEADER

MAX_ROWS, NAME_CHARACTERS, _ABSENT, _CHUNK = 5_000_000, 200, -1, 1 << 16
# _GUARD goes before a name such as `=a`, so that a spreadsheet does not read it as a formula. It
# also goes after a semicolon, at which some spreadsheets split cells. No name has two spaces in a
# row, so `true_name` can tell the guard from a name's own apostrophe.
_GUARD = "'  "
_FORMULA = r'(?="*[=+@-])'
_COUNT = re.compile(r"([0-9]{1,18})(?:[.,]0{1,2})?")


@dataclass(frozen=True)
class Samples:
    sheet: Sheet
    cases: list[str]
    variants: list[str]
    # One entry for each sample. `case` and `variant` index the lists above.
    line: Array
    case: Array
    variant: Array
    round: Array
    block: Array
    position: Array
    sample: Array
    calls: Array
    time_us: Array


def plain_name(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", true_name(cell)).split())


def is_name(name: str) -> bool:
    return 0 < len(name) <= NAME_CHARACTERS and name.isprintable()


class _Names:
    """Gives each name a number, in order of first use. Letter case is ignored."""

    def __init__(self, spellings: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._spellings = {name.casefold(): name for name in spellings}
        self._numbers: dict[str, int] = {}

    def __call__(self, cell: str) -> int:
        name = plain_name(cell)
        if not is_name(name):
            raise ValueError(f"Give it a name of 1 to {NAME_CHARACTERS} printable characters.")
        key = name.casefold()
        if self._numbers.setdefault(key, len(self.names)) == len(self.names):
            self.names.append(self._spellings.get(key, name))
        return self._numbers[key]


def _count(cell: str) -> int:
    if not (match := _COUNT.fullmatch(cell.strip())):
        raise ValueError("Give it a whole number, from 0 up.")
    return int(match[1])


def _count_if_any(cell: str) -> int:
    return _count(cell) if cell.strip() else _ABSENT


def read_samples(sheet: Sheet, spellings: Iterable[str] = (), mark: str | None = None) -> Samples:
    """Parse the sheet's rows. `mark` is the decimal mark, if it is known.

    Names ignore letter case, and a variant that is in `spellings` is spelled as it is there.
    """
    if sheet.count_rows() > MAX_ROWS:
        raise InputError(f"{sheet.label}: a file has at most {MAX_ROWS:,} rows. Split it by case.")
    cases, variants = _Names(), _Names(spellings)
    readers = {"case": cases, "variant": variants, "round": _count}
    readers |= {name: _count_if_any for name in OPTIONAL if name in sheet.header}
    columns = {name: array("q") for name in readers}
    plans = [(sheet.header.index(n), readers[n], dict[str, int](), columns[n]) for n in readers]
    lines, times, time = array("q"), [], sheet.header.index(sheet.time_column)
    for line, row in sheet.rows():
        for index, read, known, column in plans:
            if (value := known.get(cell := row[index])) is None:
                try:
                    value = known[cell] = read(cell)  # type: ignore[operator]
                except ValueError as remedy:
                    problem = f"{sheet.header[index]} is {cell[:40]!r}. {remedy}"
                    raise sheet.error(line, problem) from None
            column.append(value)
        lines.append(line)
        times.append(row[time].strip())
    if not lines:
        raise sheet.error(sheet.header_line, "there is no sample under the header. Add some.")
    found = dict.fromkeys(OPTIONAL, np.full(len(lines), _ABSENT))
    found |= {name: np.asarray(column) for name, column in columns.items()}
    # Without a `block` or a `sample` number, the row belongs to block 0 or is sample 0.
    found |= {name: np.maximum(found[name], 0) for name in ("block", "sample")}
    time_us = np.array(read_times_us(sheet, times, lines, mark))
    return Samples(sheet, cases.names, variants.names, np.asarray(lines), time_us=time_us, **found)


def samples_csv(samples: Samples) -> bytes:
    """samples.csv, in the imported file's order. A missing `position` or `calls` stays blank."""
    data, names = io.BytesIO(), SAMPLES_HEADER.split(",")
    text = io.TextIOWrapper(data, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    cases, variants = (list(map(guarded_name, own)) for own in (samples.cases, samples.variants))
    for start in range(0, len(samples.line), _CHUNK):
        chunk = {name: getattr(samples, name)[start : start + _CHUNK].tolist() for name in names}
        chunk["case"] = [cases[number] for number in chunk["case"]]
        chunk["variant"] = [variants[number] for number in chunk["variant"]]
        for name in ("position", "calls"):
            chunk[name] = ["" if value == _ABSENT else value for value in chunk[name]]
        writer.writerows(zip(*chunk.values(), strict=True))
    text.flush()
    return data.getvalue()


def guarded_name(name: str) -> str:
    """Escape a name, so that no spreadsheet reads it as a formula."""
    return re.sub(f"(^|;){_FORMULA}", rf"\1{_GUARD}", name)


def true_name(cell: str) -> str:
    return re.sub(f"(^|;){_GUARD}{_FORMULA}", r"\1", cell) if _GUARD in cell else cell
