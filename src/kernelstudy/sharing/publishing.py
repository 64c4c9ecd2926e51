"""Make a run the current one of its study and machine, and check all that is published."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kernelstudy.audit.auditing import Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import write_bytes
from kernelstudy.report.render import (
    MANIFEST,
    check_report,
    first_difference,
    read_manifest,
    write_report,
)
from kernelstudy.report.results import grouped
from kernelstudy.sharing.history import is_tracked
from kernelstudy.sharing.overview import overview_files, read_text
from kernelstudy.sharing.published import (
    IGNORE_OUTPUTS,
    Published,
    audit_published,
    is_ignored,
    place_of,
    published_folders,
    slot_of,
)
from kernelstudy.store.folder import AUDIT, IGNORE, IGNORE_ALL, OUTPUTS, PROVENANCE, RunFolder

MAX_RUN_BYTES = 10_000_000
# Git must not convert line ends in files that are hashed.
_ATTRIBUTES = b"* -text linguist-generated\n"


def publish(audited: Audited, root: Path) -> list[str]:
    """Returns the places of the runs that it replaces, which stay on disk, ignored by git."""
    provenance, source = audited.run.provenance, audited.run.folder.path
    _require_small(audited, InputError)
    folder, report = (root / top / place_of(provenance) for top in ("provenance", "reports"))
    replaced = [
        f"{other.parent.name}/{other.name}"
        for other in published_folders(root)
        if other.parent == folder.parent
        and other != folder
        and slot_of(RunFolder(other).provenance()) == slot_of(provenance)
    ]
    if not folder.exists():
        _copy(audited, folder)
    elif RunFolder(folder).provenance().digest != provenance.digest:
        raise InputError(f"{folder}: holds other evidence than {source}. Move it away.")
    _render(audited, report)
    write_bytes(folder / IGNORE, IGNORE_OUTPUTS)
    if (folder / OUTPUTS).is_dir():  # it outlasts the run's .gitignore, if a pull removes the run
        write_bytes(folder / OUTPUTS / IGNORE, IGNORE_ALL)
    for top in (root / "provenance", root / "reports"):
        if not (top / ".gitattributes").exists():
            write_bytes(top / ".gitattributes", _ATTRIBUTES)
        for place in replaced:
            write_bytes(top / place / IGNORE, IGNORE_ALL)
    return replaced


def refresh(root: Path, reports: bool) -> list[Path]:
    """Write the index and the marked tables, and maybe every report. Returns those that changed."""
    runs = audit_published(root)
    for run in runs if reports else ():
        _render(run.audited, root / "reports" / run.place)
    stale = dict(_stale(root, runs))
    for file, text in stale.items():
        write_bytes(file.resolve(), text.encode(errors="surrogateescape"))
    return list(stale)


def check_published(root: Path) -> list[Published]:
    runs = audit_published(root)
    for same in grouped(runs, lambda run: slot_of(run.audited.run.provenance)).values():
        if len(same) > 1:
            raise EvidenceError(
                f"{' and '.join(run.place for run in same)} are of one study and kind of machine. "
                "Give `kernelstudy publish` the current one."
            )
    remedy = "`kernelstudy publish` writes it again."
    reports = {root / "reports" / run.place: run for run in runs}
    for report, run in reports.items():
        _require_small(run.audited, EvidenceError)
        # Where the run was made, a pull of its published report leaves the first .gitignore.
        if not report.is_dir() or (is_ignored(report) and not is_tracked(report / MANIFEST)):
            raise EvidenceError(f"{report}: is missing, or git ignores it. {remedy}")
        check_report(run.audited, report, remedy)
    for report in sorted(root.glob("reports/*/*/")):
        if report not in reports and not is_ignored(report):
            raise EvidenceError(f"{report}: has no published run. Publish that, or remove this.")
    for file, text in _stale(root, runs):
        stored = read_text(file) if file.exists() else ""
        raise EvidenceError(f"{file}:{first_difference(stored, text)}\n{remedy}")
    return runs


def _stale(root: Path, runs: Sequence[Published]) -> Iterator[tuple[Path, str]]:
    for file, text in overview_files(root, runs).items():
        if not file.exists() or read_text(file) != text:
            yield file, text


def _render(audited: Audited, report: Path) -> None:
    """In a clone, this keeps what only the original could show: the full audit, and the repeats."""
    earlier = None
    with suppress(EvidenceError):
        manifest = read_manifest(report)
        earlier = manifest if manifest.audit.digest == audited.audit.digest else None
    write_report(audited, report, earlier)
    (report / IGNORE).unlink(missing_ok=True)


def _require_small(audited: Audited, error: type[Exception]) -> None:
    folder = audited.run.folder.path
    names = [PROVENANCE, *audited.run.provenance.files]
    size_bytes = sum((folder / name).stat().st_size for name in names)
    if size_bytes > MAX_RUN_BYTES:
        raise error(
            f"{folder}: takes {size_bytes / 1e6:.1f} MB, and a published run at most "
            f"{MAX_RUN_BYTES / 1e6:g}. Split the study, or share it with `kernelstudy bundle`."
        )


def _copy(audited: Audited, folder: Path) -> None:
    """Without outputs/, and in one step."""
    arriving = folder.with_name(f".{folder.name}.arriving")
    shutil.rmtree(arriving, ignore_errors=True)
    write_bytes(arriving / IGNORE, IGNORE_ALL)
    for name in (PROVENANCE, *audited.run.provenance.files):
        (arriving / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(audited.run.folder.path / name, arriving / name)
    if (audit := audited.run.folder.path / AUDIT).exists():
        shutil.copyfile(audit, arriving / AUDIT)
    arriving.rename(folder)
