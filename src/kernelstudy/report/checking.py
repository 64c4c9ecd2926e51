"""Check that a stored report matches its run, and whether this release would write the same."""

import csv
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import read_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.report.document import Table, one_line
from kernelstudy.report.render import (
    BRIEF_FILES,
    MANIFEST,
    PLOTS,
    Manifest,
    document_of,
    is_brief,
    manifest_of,
    plot_files,
    report_texts,
)
from kernelstudy.report.results import Results
from kernelstudy.report.stored_tables import StoredTable, tables_of
from kernelstudy.report.wording import clipped
from kernelstudy.store.folder import MAX_FILE_BYTES

_QUOTED_CHARACTERS = 200
_FREE_TEXT = "note"  # the one column of a CSV file that a release may reword
# Every release has written these files. An older report may lack any other.
_ALWAYS_WRITTEN = ("summary.csv", "sweeps.csv", "tables.md", "tables.tex", "index.html")
_RENDER_AGAIN = "`kernelstudy report` renders it again."


def check_report(audited: Audited, folder: Path, remedy: str = _RENDER_AGAIN) -> str:
    """Raise unless the report's tables of figures match the run exactly. Prose is not checked.

    Returns where the report first differs from what this release writes, or "" if it does not.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a report. Name a folder reports/<study>/<run>.")
    manifest, results = manifest_of(audited, folder), Results(audited.run, audited.summary)
    if (manifest.audit.run, manifest.audit.digest) != (audited.audit.run, audited.audit.digest):
        raise EvidenceError(f"{folder}: is the report of another run. Name this run's report.")
    brief, differences = is_brief(folder), []
    plots = _checked_plots(folder, manifest, remedy)
    if (folder / MANIFEST).exists() and set(plot_files(results)) != set(manifest.plots):
        differences.append(f"{folder / MANIFEST}: lists other plots than are drawn today.")
    sections = document_of(results, manifest).sections
    tables = [block for section in sections for block in section.blocks if isinstance(block, Table)]
    for name, today in report_texts(results, manifest, plots, brief).items():
        file, kept = folder / name, not brief or name in BRIEF_FILES
        if file.exists() or (kept and name in _ALWAYS_WRITTEN):
            stored = _read(file).decode(errors="replace").replace("\r\n", "\n")
            if stored != today:
                _require_true_tables(file, stored, today, tables, remedy)
                if file.suffix != ".csv" and audited.audit.digest not in stored:
                    raise EvidenceError(
                        f"{file}: lacks the run's digest, so it may be cut short. {remedy}"
                    )
                differences += [f"{file}:{first_difference(stored, today)}"] if kept else []
        elif kept:
            differences.append(f"{file}: is missing.")
    return next(iter(differences), "")


def first_difference(stored: str, wanted: str) -> str:
    pairs = enumerate(zip_longest(stored.split("\n"), wanted.split("\n")), 1)
    line, texts = next((line, pair) for line, pair in pairs if pair[0] != pair[1])
    has, gives = (text or "(nothing)" for text in texts)
    return f"{line}: is not what this release writes.\n{_contrast(has, gives)}"


def _checked_plots(folder: Path, manifest: Manifest, remedy: str) -> dict[str, bytes]:
    """Read the plots, and check their hashes.

    Only files listed in the folder are opened, so a name in the manifest cannot lead out of it.
    """
    hashes = manifest.plots
    found = {file.name: file for file in (folder / PLOTS).glob("*") if file.name in hashes}
    kept = (n for n in hashes if not is_brief(folder) or f"{PLOTS}/{n}" in manifest.brief_files)
    if missing := [name for name in kept if name not in found]:
        raise EvidenceError(f"{folder / PLOTS / _quoted(missing[0])}: is missing. {remedy}")
    plots = {name: _read(file) for name, file in found.items()}
    for name, data in plots.items():
        if bytes_hash(data) != hashes[name]:
            raise EvidenceError(f"{found[name]}: is not the plot that was drawn. {remedy}")
    return plots


def _require_true_tables(
    file: Path, stored: str, today: str, tables: Sequence[Table], remedy: str
) -> None:
    """Raise if a table of figures in `stored` differs from the table of that title in `today`.

    `today` is the text that this release writes for `file`, and `tables` are the tables in it.
    """
    try:
        found = tables_of(file.name, stored)
    except (csv.Error, AssertionError) as error:  # HTMLParser raises AssertionError on bad input
        raise EvidenceError(f"{file}: cannot be read: {error}. {remedy}") from None
    wanted = tables_of(file.name, today)
    if file.suffix != ".csv":
        wanted = [text for text, table in zip(wanted, tables, strict=True) if _has_figures(table)]
    for table in found:
        mismatches = [_mismatch(table, other) for other in wanted if other.title == table.title]
        if mismatches and all(mismatches):
            raise EvidenceError(
                f"{file}: does not follow from the evidence.\n{mismatches[0]}\n{remedy}"
            )


def _has_figures(table: Table) -> bool:
    """Whether the table holds figures, and not only sentences such as the causes of failures."""
    kinds = {column.kind for column in table.columns}
    return "number" in kinds or "prose" not in kinds


def _mismatch(stored: StoredTable, today: StoredTable) -> str:
    """The first difference between two tables, or "". `today` may have extra columns."""
    columns = [title for title in stored.header if title != _FREE_TEXT]
    if not columns or Counter(stored.header) - Counter(today.header):
        return _contrast(" | ".join(stored.header), " | ".join(today.header))
    if ragged := [row for row in stored.rows if len(row) != len(stored.header)]:
        return _contrast(" | ".join(ragged[0]), f"{len(stored.header)} cells")
    old, new = _rows(stored, columns), _rows(today, columns)
    if old == new:
        return ""
    has, gives = (next(iter(only), ("(nothing)",)) for only in (old - new, new - old))
    return _contrast(" | ".join(has), " | ".join(gives))


def _rows(table: StoredTable, columns: Sequence[str]) -> Counter[tuple[str, ...]]:
    places = [table.header.index(title) for title in columns]
    return Counter(tuple(row[place] for place in places) for row in table.rows)


def _contrast(has: str, gives: str) -> str:
    return f"  it has:    {_quoted(has)}\n  should be: {_quoted(gives)}"


def _quoted(text: str) -> str:
    return clipped(one_line(text), _QUOTED_CHARACTERS)


def _read(path: Path) -> bytes:
    return read_bytes(path, MAX_FILE_BYTES, str(path))
