"""Plain text in 100 columns, for a terminal or a pipe. What cannot be encoded is escaped."""

import io
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import rich.table
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from kernelstudy.report.document import Column, Table, one_line

WIDTH = 100
_GAP, _LABEL_WIDTH, _LEAST_PROSE_WIDTH = 2, 56, 12


def encodable(text: str) -> str:
    """Escape what stdout cannot encode. On an ASCII terminal, é becomes \\xe9."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_lines(*lines: str) -> None:
    print(*map(encodable, lines), sep="\n")


def print_wrapped(text: str, indent: str = "") -> None:
    print_lines(*wrapped(text, indent))


def wrapped(text: str, indent: str = "", further: str = "    ") -> list[str]:
    """Wrap text to 100 columns. Lines after the first get the extra indent `further`."""
    return textwrap.wrap(
        encodable(one_line(text)),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + further,
        break_on_hyphens=False,
    )


def print_listing(title: str, rows: Iterable[Sequence[str]]) -> None:
    """Print rows under a title, without a header. The last column wraps."""
    grid = rich.table.Table.grid(padding=(0, _GAP))
    for row in rows:
        grid.add_row(*map(_cell, row))
    for column in grid.columns:
        column.no_wrap, column.overflow = column is not grid.columns[-1], "fold"
    print_lines(title, *_lines(Padding.indent(grid, _GAP)))


def table_lines(table: Table) -> Iterator[str]:
    """A table's lines. Columns that do not fit go to a second table, which repeats the labels."""
    rows = [list(map(_cell, row)) for row in ([c.title for c in table.columns], *table.rows)]
    widths = [max(cell_len(cell.plain) for cell in cells) for cells in zip(*rows, strict=True)]
    widths[0] = min(widths[0], _LABEL_WIDTH)
    for number, part in enumerate(_parts(table.columns, widths, _labels(table, widths))):
        grid = rich.table.Table.grid(padding=(0, _GAP))
        room = WIDTH
        for index in part:
            grid.add_column(
                justify="right" if table.columns[index].kind == "number" else "left",
                overflow="fold",
                width=min(widths[index], room),
            )
            room -= widths[index] + _GAP
        for row in rows:
            grid.add_row(*(row[index] for index in part))
        if number:
            yield ""
        yield from _lines(grid)


def _labels(table: Table, widths: Sequence[int]) -> int:
    """How many leading columns label a row: enough to tell rows apart, within `_LABEL_WIDTH`."""
    for count, column in enumerate(table.columns[1:], 1):
        are_distinct = len({tuple(row[:count]) for row in table.rows}) == len(table.rows)
        if are_distinct or column.kind != "name" or sum(widths[: count + 1]) > _LABEL_WIDTH:
            return count
    return len(table.columns)


def _parts(columns: Sequence[Column], widths: Sequence[int], labels: int) -> list[list[int]]:
    parts = [list(range(labels))]
    for index, column in enumerate(columns[labels:], labels):
        needed = min(widths[index], _LEAST_PROSE_WIDTH) if column.kind == "prose" else widths[index]
        if sum(widths[i] + _GAP for i in parts[-1]) + needed > WIDTH and len(parts[-1]) > labels:
            parts.append(list(range(labels)))
        parts[-1].append(index)
    return parts


def _cell(text: str) -> Text:
    """A cell as rich's `Text`, which is never read as markup."""
    return Text(encodable(one_line(text)))


def _lines(renderable: RenderableType) -> list[str]:
    console = Console(file=io.StringIO(), width=WIDTH, height=1, legacy_windows=False)
    lines = console.render_lines(renderable, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
