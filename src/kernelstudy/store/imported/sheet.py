"""Find the header and the rows of a CSV file, however a program or a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from kernelstudy.base.errors import InputError

REQUIRED = ("case", "round", "variant")
OPTIONAL = ("block", "position", "sample", "calls")
TIME_EXPONENTS = {"time_us": 0, "time_ns": -3, "time_ms": 3, "time_s": 6}
_DELIMITERS, _TITLE_LINES = ",;\t|", 100
_SUMMARIES = {"mean", "median", "average", "avg", "std", "stdev", "stddev", "min", "max"}
_NEEDS = "A CSV file needs case, round, variant and time_us (or time_ns, time_ms or time_s)."


@dataclass(frozen=True)
class Sheet:
    label: str  # the file, as messages name it
    data: bytes  # UTF-8
    delimiter: str
    header_line: int
    header: list[str]
    time_column: str

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.label}:{line}: {problem}")

    def count_rows(self) -> int:
        """Count the samples quickly, without parsing: the lines under the header with a digit."""
        above = "".join(islice(_lines(self.data), self.header_line)).encode()
        return _lines_with_digits(self.data) - _lines_with_digits(above)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its line number. Empty rows and repeats of the header are skipped."""
        lines = islice(_lines(self.data), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        width, time = len(self.header), self.header.index(self.time_column)
        last = max(i for i, name in enumerate(self.header) if name in _KNOWN)
        try:
            for row in reader:
                line = self.header_line + reader.line_num
                if len(row) != width or not row[time][:1].isdigit():
                    if not "".join(row).strip() or list(map(_column, row)) == self.header:
                        continue
                    if len(row) <= last or "".join(row[width:]).strip():
                        raise self.error(
                            line,
                            f"has {len(row)} fields, and the header has {width}. Remove a row that "
                            f"is not a sample, and quote a value that holds {self.delimiter!r}.",
                        )
                yield line, row
        except csv.Error as error:
            line = self.header_line + reader.line_num
            raise self.error(line, f"is not CSV: {error}. Look for an unclosed quote.") from None


_KNOWN = {*REQUIRED, *OPTIONAL, *TIME_EXPONENTS}


def open_sheet(label: str, data: bytes) -> Sheet:
    candidates = [
        (number, delimiter, _header(line, delimiter))
        for number, line in enumerate(islice(_lines(data), _TITLE_LINES), 1)
        for delimiter in _DELIMITERS
    ]
    number, delimiter, header = max(candidates, key=lambda c: _likeness(c[2]), default=(1, ",", []))
    times = [name for name in header if name in TIME_EXPONENTS]
    if missing := [name for name in REQUIRED if name not in header] + (
        [] if times else ["time_us"]
    ):
        raise InputError(f"{label}:{number}: {_lack(header, missing)} {_NEEDS}")
    if twice := sorted(name for name in _KNOWN if header.count(name) > 1):
        raise InputError(f"{label}:{number}: the column `{twice[0]}` is there twice. Keep one.")
    if len(times) > 1:
        raise InputError(f"{label}:{number}: has both {' and '.join(times)}. Keep one.")
    return Sheet(label, data, delimiter, number, header, times[0])


def _likeness(cells: list[str]) -> tuple[int, int]:
    """Score a row as a header: (known column names, cells that start with a letter)."""
    return len(_KNOWN.intersection(cells)), sum(cell[:1].isalpha() for cell in cells)


def _lack(header: list[str], missing: list[str]) -> str:
    known, words = _likeness(header)
    if not known and (words < 2 or any(cell[:1].isdigit() for cell in header)):
        return "has no header row."
    summaries = [name for name in header if _SUMMARIES.intersection(name.split("_"))]
    if summaries and {"round", "time_us"}.intersection(missing):
        return (
            f"holds only summaries, such as `{summaries[0][:40]}`, and an interval takes each "
            "sample's own time. Import the tool's JSON, or a CSV file with a row for each sample."
        )
    return f"the header has no column {' or '.join(f'`{name}`' for name in missing)}."


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace")


def _lines_with_digits(data: bytes) -> int:
    """Count the lines that hold a digit, without a loop in Python.

    Each digit becomes "0", and everything else but line ends is deleted. A line that had a digit
    then ends in "0".
    """
    kept = b"0123456789\r\n"
    table = bytes.maketrans(kept, b"0000000000\n\n")
    skeleton = data.translate(table, delete=bytes(set(range(256)) - set(kept)))
    return skeleton.count(b"0\n") + skeleton.endswith(b"0")


def _header(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return list(map(_column, cells))


def _column(cell: str) -> str:
    """Normalize a column's name: `Time (µs)` becomes time_us."""
    plain = unicodedata.normalize("NFKC", cell).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return "_".join(re.findall(r"[^\W_]+", plain))
