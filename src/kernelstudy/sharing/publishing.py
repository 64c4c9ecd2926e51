"""Publish a run, replacing the earlier one of its study and machine. Check what is published."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import new_folder, write_bytes
from kernelstudy.model.provenance import Provenance
from kernelstudy.report.checking import check_report, first_difference
from kernelstudy.report.formats.traces import TRACES
from kernelstudy.report.render import (
    GATE_FILE,
    TABLES,
    earlier_manifest,
    is_brief,
    manifest_of,
    write_brief_report,
    write_report,
)
from kernelstudy.report.results import grouped
from kernelstudy.sharing.archives import SUFFIX, archive_of, packed, place_of, shared_names
from kernelstudy.sharing.bundles import open_run, unpacked
from kernelstudy.sharing.overview import linked_plots, overview_files, read_text
from kernelstudy.sharing.published_runs import (
    Published,
    audit_published,
    has_only_leftovers,
    is_ignored,
    published_paths,
    slot_of,
)
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, OUTPUTS, RunFolder
from kernelstudy.store.run import Run

MAX_RUN_BYTES = 10_000_000
# The contents of .gitignore files that make git track a published run. They override the project's
# own patterns, such as `*.csv`, which would leave files out of a clone.
_TAKE_FOLDER, _TAKE_ARCHIVES = b"!*\n/outputs/\n.DS_Store\n", b"!/*/*.tar.xz\n"
# No audit checks these two files, so they must not be published as if it did.
_TAKE_REPORT = _TAKE_FOLDER + f"/{GATE_FILE}\n/{TRACES}\n".encode()
# Git must not convert line ends in files that are hashed.
_ATTRIBUTES = b"* -text linguist-generated\n"


def publish(audited: Audited, root: Path, archive: bool | None = None) -> list[Path]:
    """Publish the run, and return the paths that are no longer published.

    Those are the earlier runs of this study on this kind of machine. They stay on disk, as folders
    that git ignores. If this run changes from a folder to an archive or back, its old path is
    returned too.
    """
    run, source = audited.run, audited.run.folder.path
    folder = root / "provenance" / place_of(run.provenance)
    published = published_paths(root)
    if archive is None:
        archive = _archives_by_default(published, folder.parent)
    data = packed(run) if archive else b""
    _require_small(source, len(data) or _size_bytes(run), InputError)
    for held in (folder, archive_of(folder)):
        if _holds_a_run(held) and _provenance(held).digest != run.provenance.digest:
            raise InputError(f"{held}: holds other evidence than {source}. Move it away.")
    target = archive_of(folder) if archive else folder
    replaced = [
        other
        for other in published
        if other.parent == folder.parent
        and other != target
        and slot_of(_provenance(other)) == slot_of(run.provenance)
    ]
    if archive:
        write_bytes(target, data)
        _write_if_absent(root / "provenance" / IGNORE, _TAKE_ARCHIVES)
    else:
        _copy(run, folder)
        write_bytes(folder / IGNORE, _TAKE_FOLDER)
    # outputs/ gets its own .gitignore, since a git pull that removes the run also removes the
    # .gitignore in the run's folder.
    if (folder / OUTPUTS).is_dir():
        write_bytes(folder / OUTPUTS / IGNORE, IGNORE_ALL)
    for top in (root / "provenance", root / "reports"):
        _write_if_absent(top / ".gitattributes", _ATTRIBUTES)
    for other in replaced:
        _retire(other, root, current=folder)
    if archive:  # render from the archive, as anyone with a clone would
        with open_run(target) as opened:
            _render(Published(opened.audited, target), root)
    else:
        _render(Published(audited, target), root)
    return replaced


def refresh(root: Path, reports: bool) -> list[Path]:
    """Rewrite the index and the docs' generated tables, and return the files that changed.

    With `reports`, also render every published run's report again. Only then does the audit check
    stored outputs, since only a report says whether they were checked. The index and the docs need
    only the statistics, which are always checked.
    """
    with audit_published(root, outputs=reports) as runs:
        for run in runs if reports else ():
            _render(run, root)
        stale = _stale(root, runs)
    for file, text in stale.items():
        write_bytes(file.resolve(), text.encode(errors="surrogateescape"))
    return list(stale)


def check_published(root: Path) -> list[Published]:
    with audit_published(root) as runs:
        _check_runs(runs)
        _check_reports(root, runs)
    return runs


def _check_runs(runs: Sequence[Published]) -> None:
    for same in grouped(runs, lambda run: slot_of(run.audited.run.provenance)).values():
        if len(same) > 1:
            raise EvidenceError(
                f"{' and '.join(run.place for run in same)} are of one study and kind of machine. "
                "Give `kernelstudy publish` the current one."
            )
    for run in runs:
        size_bytes = run.path.stat().st_size if run.archived else _size_bytes(run.audited.run)
        _require_small(run.path, size_bytes, EvidenceError)


def _check_reports(root: Path, runs: Sequence[Published]) -> None:
    remedy = "`kernelstudy publish` writes it again."
    reports = {root / "reports" / run.place: run for run in runs}
    for report, run in reports.items():
        if not report.is_dir() or is_ignored(report):
            raise EvidenceError(f"{report}: is missing, or git ignores it. {remedy}")
        if is_brief(report) and not run.archived:
            raise EvidenceError(f"{report}: git ignores its page. {remedy}")
        if run.archived and manifest_of(run.audited, report).linked != linked_plots(root, run):
            raise EvidenceError(f"{report}: git takes other plots than the docs show. {remedy}")
        if difference := check_report(run.audited, report, remedy):
            raise EvidenceError(f"{difference}\n{remedy}")
    for report in sorted(file.parent for file in root.glob(f"reports/*/*/{TABLES}")):
        if report not in reports and not is_ignored(report):
            raise EvidenceError(f"{report}: has no published run. Publish that, or remove this.")
    if stale := _stale(root, runs):
        file, text = next(iter(stale.items()))
        stored = read_text(file) if file.exists() else ""
        raise EvidenceError(f"{file}:{first_difference(stored, text)}\n{remedy}")


def _stale(root: Path, runs: Sequence[Published]) -> dict[Path, str]:
    files = overview_files(root, runs).items()
    return {file: text for file, text in files if not file.exists() or read_text(file) != text}


def _archives_by_default(published: Sequence[Path], study: Path) -> bool:
    """Whether to archive by default: yes if one of the study's published runs is an archive.

    If the study has none yet, the runs of all studies count.
    """
    own = [path for path in published if path.parent == study]
    return any(path.is_file() for path in own or published)


def _holds_a_run(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and not has_only_leftovers(path))


def _provenance(path: Path) -> Provenance:
    with unpacked(path) as (folder, _):
        return RunFolder(folder).provenance()


def _retire(path: Path, root: Path, current: Path) -> None:
    """Unpublish a run. It stays on disk as a folder, which git ignores unless it is `current`."""
    folder = path.with_name(path.name.removesuffix(SUFFIX))
    if path.is_file():
        with open_run(path) as opened:
            _copy(opened.audited.run, folder)
        path.unlink()
    if path != archive_of(current):
        write_bytes(folder / IGNORE, IGNORE_ALL)
    if folder != current:
        write_bytes(root / "reports" / folder.parent.name / folder.name / IGNORE, IGNORE_ALL)


def _render(run: Published, root: Path) -> None:
    """Write a published run's report. For an archive, git tracks only its tables and linked plots.

    For a folder, git tracks the whole report. It reuses the earlier report.json, which records two
    things that a published copy cannot show: the audit of whole outputs, and the run's repeats.
    """
    report = root / "reports" / run.place
    if run.archived:
        write_brief_report(run.audited, report, linked_plots(root, run))
    else:
        write_bytes(report / IGNORE, IGNORE_ALL)
        write_report(run.audited, report, earlier_manifest(run.audited, report))
        write_bytes(report / IGNORE, _TAKE_REPORT)


def _write_if_absent(file: Path, data: bytes) -> None:
    if not file.exists():
        write_bytes(file, data)


def _size_bytes(run: Run) -> int:
    return sum((run.folder.path / name).stat().st_size for name in shared_names(run))


def _require_small(path: Path, size_bytes: int, error: type[Exception]) -> None:
    if size_bytes > MAX_RUN_BYTES:
        raise error(
            f"{path}: takes {size_bytes / 1e6:.1f} MB, and a published run at most "
            f"{MAX_RUN_BYTES / 1e6:g}. Publish it with --archive, split the study, or share it "
            "with `kernelstudy bundle`."
        )


def _copy(run: Run, folder: Path) -> None:
    """Copy the run to `folder` atomically, without outputs/, unless a run is there already."""
    if _holds_a_run(folder):
        return
    with new_folder(folder) as draft:
        write_bytes(draft / IGNORE, IGNORE_ALL)
        for name in shared_names(run):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run.folder.path / name, draft / name)
        for left in folder.glob("*"):  # files that git left behind, such as outputs/
            left.replace(draft / left.name)
