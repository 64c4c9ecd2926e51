"""Read the tables back out of a report's file, as rows of plain text."""

import csv
import io
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_CELLS = {"td", "th"}
_LATEX_HEADING = re.compile(r"\\(?:sub)*section\*\{(.*)\}")
_LATEX_CELL_END = re.compile(r"(?<!\\)&")


@dataclass
class StoredTable:
    title: str  # the heading above it
    lines: list[list[str]] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return self.lines[0] if self.lines else []

    @property
    def rows(self) -> list[list[str]]:
        return self.lines[1:]


def tables_of(name: str, text: str) -> list[StoredTable]:
    """The file's tables, in order. The suffix of `name` gives its format."""
    if name.endswith(".csv"):
        return [StoredTable("", list(csv.reader(io.StringIO(text))))]
    if name.endswith(".tex"):
        return _latex_tables(text)
    if name.endswith(".md"):
        text = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    reader = _HtmlTables()
    reader.feed(text)
    reader.close()
    return [
        StoredTable(_tidy(table.title), [list(map(_tidy, line)) for line in table.lines])
        for table in reader.tables
    ]


class _HtmlTables(HTMLParser):
    """Collects a page's tables. A cell ends where the next begins, as end tags are optional."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[StoredTable] = []
        self._heading = ""
        self._in_heading = self._in_cell = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _HEADINGS:
            self._heading, self._in_heading = "", True
        elif tag == "table":
            self.tables.append(StoredTable(self._heading))
            self._in_cell = False
        elif tag == "tr" and self.tables:
            self.tables[-1].lines.append([])
            self._in_cell = False
        elif tag in _CELLS and self.tables and self.tables[-1].lines:
            self.tables[-1].lines[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag: str) -> None:
        if tag in _HEADINGS:
            self._in_heading = False
        elif tag == "table":
            self._in_cell = False

    def handle_data(self, data: str) -> None:
        if self._in_cell:
            self.tables[-1].lines[-1][-1] += data
        elif self._in_heading:
            self._heading += data


def _latex_tables(text: str) -> list[StoredTable]:
    """Read the longtables of a LaTeX file. Their cells are left escaped."""
    tables: list[StoredTable] = []
    heading, in_table = "", False
    for line in text.split("\n"):
        if found := _LATEX_HEADING.fullmatch(line):
            heading = found[1]
        elif line.startswith(r"\begin{longtable}"):
            tables.append(StoredTable(heading))
            in_table = True
        elif line.startswith(r"\end{longtable}"):
            in_table = False
        elif in_table and line.endswith("\\\\"):
            cells = _LATEX_CELL_END.split(line.removesuffix("\\\\"))
            tables[-1].lines.append(list(map(_tidy, cells)))
    return tables


def _tidy(text: str) -> str:
    return " ".join(text.split())
