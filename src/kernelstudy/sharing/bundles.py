"""Write a *bundle*, a ZIP file of a run and its report. Open a run's folder, archive or bundle."""

import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.audit.auditing import audit_run
from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import InputError, evidence_at
from kernelstudy.sharing.archives import archive_of, place_of, restore, shared_names
from kernelstudy.sharing.unpacking import unpack
from kernelstudy.store.folder import OUTPUTS, PROVENANCE, RunFolder


@dataclass(frozen=True)
class Opened:
    audited: Audited
    report: Path | None  # the report's folder, if the run came in a bundle with one


@contextmanager
def open_run(path: Path, outputs: bool = True) -> Iterator[Opened]:
    """Open a run's folder, archive or bundle, and audit it as `audit_run` does."""
    with unpacked(path) as (folder, report):
        with evidence_at(path):
            audited = audit_run(folder, outputs)
        yield Opened(audited, report)


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Path | None]]:
    """Yield the run's folder, unaudited, and the report's folder if `path` is a bundle with one.

    An archive or a bundle is unpacked into a temporary folder, which lasts as long as the context.
    If `path` is missing but `path`.tar.xz exists, that archive is opened, so that the commands in a
    report work on either. If `path` is an `--out` folder with a single run, that run is opened.
    """
    if not (path / PROVENANCE).exists() and archive_of(path).is_file():
        path = archive_of(path)
    if len(inside := list(path.glob(f"provenance/*/*/{PROVENANCE}"))) == 1:
        path = inside[0].parent
    if not path.is_file():
        yield path, None
        return
    with tempfile.TemporaryDirectory(prefix="kernelstudy-") as scratch:
        with evidence_at(path):
            place = unpack(path, Path(scratch))
            folder, report = (Path(scratch, top, place) for top in ("provenance", "reports"))
            if not zipfile.is_zipfile(path):
                restore(RunFolder(folder))
        yield folder, report if report.is_dir() else None


def require_outside(audited: Audited, target: Path) -> None:
    """Refuse a `target` inside the run's folder. The default `--out`, ".", may well be there."""
    if target.resolve().is_relative_to(audited.run.folder.path.resolve()):
        raise InputError(f"{target}: is inside the run, which must not change. Add --out DIR.")


def write_bundle(audited: Audited, file: Path, full: bool) -> None:
    from kernelstudy.report.render import write_report

    folder, provenance = audited.run.folder.path, audited.run.provenance
    require_outside(audited, file)
    if full and audited.audit.depth == "rows":
        raise InputError("This copy of the run lacks whole outputs. Leave out --full.")
    names = shared_names(audited.run)
    names += [f"{OUTPUTS}/{path.name}" for path in audited.run.folder.whole_files() if full]
    members = {f"provenance/{place_of(provenance)}/{name}": folder / name for name in names}
    _require_nothing_lost(file, members, f"reports/{place_of(provenance)}/")
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".kernelstudy-") as scratch:
        write_report(audited, report := Path(scratch, "report"))
        for path in report.rglob("[!.]*.*"):
            members[f"reports/{place_of(provenance)}/{path.relative_to(report).as_posix()}"] = path
        with zipfile.ZipFile(partial := Path(scratch, "bundle"), "w") as archive:
            for name, path in sorted(members.items()):
                member = zipfile.ZipInfo(name)  # dated 1980, so the bundle is reproducible
                member.compress_type = zipfile.ZIP_DEFLATED
                member.external_attr = (stat.S_IFREG | 0o644) << 16
                member.file_size = path.stat().st_size
                with path.open("rb") as source, archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target)
        os.replace(partial, file)


def _require_nothing_lost(file: Path, members: Collection[str], report: str) -> None:
    """Refuse to overwrite `file`, unless it is a ZIP of only this run's `members` and `report`."""
    if not file.exists():
        return
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as earlier:
        if all(name in members or name.startswith(report) for name in earlier.namelist()):
            return
    raise InputError(
        f"{file}: is there already, and holds what this bundle would not. Remove it, or name "
        "another file with --out."
    )
