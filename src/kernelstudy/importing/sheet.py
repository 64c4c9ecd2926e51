"""Find the header and the rows of a CSV file, however a program or a spreadsheet saved it."""

import codecs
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
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NEEDS = "It needs case, round, variant and time_us (or time_ns, time_ms or time_s)."


@dataclass(frozen=True)
class Sheet:
    label: str  # the file, as messages name it
    data: bytes
    encoding: str
    delimiter: str
    header_line: int
    header: list[str]
    time_column: str

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.label}:{line}: {problem}")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """With their line numbers; without empty rows, or the header where files were joined."""
        lines = islice(_lines(self.data, self.encoding), self.header_line, None)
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
                            f"is no sample, and quote a value that holds {self.delimiter!r}.",
                        )
                yield line, row
        except csv.Error as error:
            line = self.header_line + reader.line_num
            raise self.error(line, f"is not CSV: {error}. Look for an unclosed quote.") from None


_KNOWN = {*REQUIRED, *OPTIONAL, *TIME_EXPONENTS}


def open_sheet(label: str, data: bytes) -> Sheet:
    if data.startswith(_WORKBOOKS):
        raise InputError(f"{label}: is a workbook. Save it as CSV.")
    encoding = _encoding(label, data)
    candidates = [
        (number, delimiter, _header(line, delimiter))
        for number, line in enumerate(islice(_lines(data, encoding), _TITLE_LINES), 1)
        for delimiter in _DELIMITERS
    ]
    number, delimiter, header = max(
        candidates, key=lambda found: len(_KNOWN.intersection(found[2])), default=(1, ",", [])
    )
    times = [name for name in header if name in TIME_EXPONENTS]
    if not _KNOWN.intersection(header):
        raise InputError(f"{label}:1: has no header row. {_NEEDS}")
    for name in [name for name in REQUIRED if name not in header] + ["time_us"] * (not times):
        raise InputError(f"{label}:{number}: the header has no column `{name}`. {_NEEDS}")
    for name in sorted(name for name in _KNOWN if header.count(name) > 1):
        raise InputError(f"{label}:{number}: the column `{name}` is there twice. Keep one.")
    if len(times) > 1:
        raise InputError(f"{label}:{number}: has both {' and '.join(times)}. Keep one.")
    return Sheet(label, data, encoding, delimiter, number, header, times[0])


def _encoding(label: str, data: bytes) -> str:
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and 0 in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            data.decode(encoding)
        except UnicodeDecodeError:
            continue
        return encoding
    raise InputError(f"{label}: is not text, or is cut short. Save it as CSV in UTF-8.")


def _lines(data: bytes, encoding: str) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding)


def _header(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return list(map(_column, cells))


def _column(cell: str) -> str:
    """`Time (µs)` is time_us."""
    plain = unicodedata.normalize("NFKC", cell).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return "_".join(re.findall(r"[^\W_]+", plain))
