"""Check a stored report: is it true to its run, and would today's release write it?"""

import csv
import difflib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import read_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.report.document import one_line
from kernelstudy.report.facts import Vocabulary, vocabulary_of
from kernelstudy.report.matching import Unfounded, unfounded, unfounded_in_csv
from kernelstudy.report.reading import contents_of
from kernelstudy.report.render import (
    BRIEF_FILES,
    MANIFEST,
    PLOTS,
    Manifest,
    is_brief,
    manifest_of,
    plot_files,
    report_texts,
)
from kernelstudy.report.results import Results
from kernelstudy.report.wording import clipped

_MAX_FILE_BYTES, _QUOTED_CHARACTERS, _COMPARED = 256 << 20, 200, 100
# What every release has written. A file that a later one adds may be missing from a report.
_ALWAYS_WRITTEN = ("summary.csv", "sweeps.csv", "tables.md", "tables.tex", "index.html")
_RENDER_AGAIN = "`kernelstudy report` renders it again."


def check_report(audited: Audited, folder: Path, remedy: str = _RENDER_AGAIN) -> str:
    """Raises unless every figure and verdict follows from the run.

    Returns where the report first differs from today's, or nothing if it does not.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a report. Name a folder reports/<study>/<run>.")
    manifest, results = manifest_of(audited, folder), Results(audited.run, audited.summary)
    if (manifest.audit.run, manifest.audit.digest) != (audited.audit.run, audited.audit.digest):
        raise EvidenceError(f"{folder}: is the report of another run, or of other evidence.")
    brief, differences = is_brief(folder), []
    plots = _checked_plots(folder, manifest, remedy)
    if (folder / MANIFEST).exists() and set(plot_files(results)) != set(manifest.plots):
        differences.append(f"{folder / MANIFEST}: lists other plots than are drawn today.")
    for name, today in report_texts(results, manifest, plots, brief).items():
        file, kept = folder / name, not brief or name in BRIEF_FILES
        if file.exists() or (kept and name in _ALWAYS_WRITTEN):
            stored = _read(file).decode(errors="replace").replace("\r\n", "\n")
            if stored != today:
                _require_founded(file, stored, today, plots, audited, remedy)
                differences += [f"{file}:{first_difference(stored, today)}"] if kept else []
        elif kept:
            differences.append(f"{file}: is missing.")
    return next(iter(differences), "")


def first_difference(stored: str, wanted: str) -> str:
    pairs = enumerate(zip_longest(stored.split("\n"), wanted.split("\n")), 1)
    line, texts = next((line, pair) for line, pair in pairs if pair[0] != pair[1])
    has, gives = (_quoted(text or "(nothing)") for text in texts)
    return f"{line}: is not what this release writes.\n  it has:    {has}\n  should be: {gives}"


def _checked_plots(folder: Path, manifest: Manifest, remedy: str) -> dict[str, bytes]:
    """Only names found in the folder are opened, so no stored name can lead out of it."""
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


def _require_founded(
    file: Path, stored: str, today: str, plots: dict[str, bytes], audited: Audited, remedy: str
) -> None:
    vocabulary = vocabulary_of(Results(audited.run, audited.summary))
    try:
        found = next(_unfounded(file.name, stored, today, plots, vocabulary), None)
    except (csv.Error, AssertionError) as error:  # the latter is how HTMLParser gives up
        raise EvidenceError(f"{file}: cannot be read: {error}. {remedy}") from None
    if found:
        has, among = _quoted(found.has), list(map(_quoted, found.among[:_COMPARED]))
        nearest = difflib.get_close_matches(has, among, n=1)
        raise EvidenceError(
            "\n".join(
                [
                    f"{file}: does not follow from the evidence.",
                    f"  it has:    {has}",
                    *(f"  should be: {text}" for text in nearest),
                    remedy,
                ]
            )
        )
    if file.suffix != ".csv" and audited.audit.digest not in stored:
        raise EvidenceError(f"{file}: lacks the run's digest, so it may be cut short. {remedy}")


def _unfounded(
    name: str, stored: str, today: str, plots: dict[str, bytes], vocabulary: Vocabulary
) -> Iterator[Unfounded]:
    old, new = contents_of(name, stored), contents_of(name, today)
    if name.endswith(".csv"):
        yield from unfounded_in_csv(old.grids[0], new.grids[0], vocabulary)
        return
    yield from unfounded(old, new, vocabulary)
    svgs = (data for file, data in plots.items() if old.plots and file.endswith(".svg"))
    drawn = {text for svg in svgs for text in contents_of("", svg.decode(errors="replace")).plots}
    yield from (Unfounded(f"a plot with {text}", []) for text in old.plots if text not in drawn)


def _quoted(text: str) -> str:
    return clipped(one_line(text), _QUOTED_CHARACTERS)


def _read(path: Path) -> bytes:
    return read_bytes(path, _MAX_FILE_BYTES, str(path))
