"""One ZIP archive of a run and its report, and opening a run that is a folder or such a bundle."""

import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.audit.auditing import Audited, audit_run
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.sharing.published import place_of
from kernelstudy.store.folder import AUDIT, OUTPUTS, PROVENANCE

_MAX_FILES = 250_000
# Evidence compresses about tenfold, and whole outputs hardly at all.
_EXPANSION, _ALWAYS_ALLOWED_BYTES = 50, 256 << 20
_MEMBER = re.compile(r"(provenance|reports)(/(?!\.\.?(/|$))[^/\\\0]+){3,}")
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)


@dataclass(frozen=True)
class Opened:
    audited: Audited
    report: Path | None  # the one that came in the bundle


@contextmanager
def open_run(path: Path) -> Iterator[Opened]:
    """Audits it. A bundle is unpacked into a private folder, which lasts as long as the context."""
    if not path.is_file():
        yield Opened(audit_run(path), None)
        return
    with tempfile.TemporaryDirectory(prefix="kernelstudy-") as scratch:
        place = _unpack(path, Path(scratch))
        report = Path(scratch, "reports", place)
        audited = audit_run(Path(scratch, "provenance", place))
        yield Opened(audited, report if report.is_dir() else None)


def require_outside(audited: Audited, target: Path) -> None:
    """`--out` is the current folder by default, which may be the run's own."""
    if target.resolve().is_relative_to(audited.run.folder.path.resolve()):
        raise InputError(f"{target}: is inside the run, which must not change. Add --out DIR.")


def write_bundle(audited: Audited, file: Path, full: bool) -> None:
    from kernelstudy.report.render import write_report

    folder, provenance = audited.run.folder.path, audited.run.provenance
    require_outside(audited, file)
    if full and audited.audit.depth == "rows":
        raise InputError("This copy of the run lacks whole outputs. Leave out --full.")
    names = [PROVENANCE, *provenance.files, *[AUDIT] * (folder / AUDIT).exists()]
    names += [f"{OUTPUTS}/{path.name}" for path in (folder / OUTPUTS).glob("*.bin") if full]
    members = {f"provenance/{place_of(provenance)}/{name}": folder / name for name in names}
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".kernelstudy-") as scratch:
        write_report(audited, report := Path(scratch, "report"))
        for path in report.rglob("[!.]*.*"):
            members[f"reports/{place_of(provenance)}/{path.relative_to(report).as_posix()}"] = path
        with zipfile.ZipFile(partial := Path(scratch, "bundle"), "w") as archive:
            for name, path in sorted(members.items()):
                member = zipfile.ZipInfo(name)  # dated 1980, so that the bytes repeat
                member.compress_type = zipfile.ZIP_DEFLATED
                member.external_attr = (stat.S_IFREG | 0o644) << 16
                member.file_size = path.stat().st_size
                with path.open("rb") as source, archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target)
        os.replace(partial, file)


def _unpack(file: Path, into: Path) -> str:
    """Writes only plain files under `into`. Returns <study>/<run>."""
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise InputError(
                f"{file}: is not a run. Name a folder provenance/<study>/<run>, or a bundle."
            )
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            place = _checked_place(file, members, shutil.disk_usage(into).free)
            for member in members:
                (into / member.filename).parent.mkdir(parents=True, exist_ok=True)
                # ZipFile stops at a member's declared size, so the sum that was checked holds.
                with archive.open(member) as source, (into / member.filename).open("xb") as target:
                    shutil.copyfileobj(source, target)
    except (FileExistsError, NotADirectoryError):
        raise EvidenceError(f"{file}: holds one name twice") from None
    except _READ_ERRORS as error:
        raise EvidenceError(f"{file}: is truncated or damaged: {error}") from None
    return place


def _checked_place(file: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> str:
    for member in members:
        kind = stat.S_IFMT(member.external_attr >> 16)
        if not _MEMBER.fullmatch(member.filename) or kind not in (0, stat.S_IFREG):
            raise EvidenceError(
                f"{file}: {member.filename[:200]!r} is no plain file of a run or its report"
            )
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise EvidenceError(f"{file}: is compressed in a way that no bundle is")
    size_bytes = sum(member.file_size for member in members)
    allowed_bytes = max(_ALWAYS_ALLOWED_BYTES, _EXPANSION * file.stat().st_size)
    if len(members) > _MAX_FILES or size_bytes > allowed_bytes:
        raise EvidenceError(f"{file}: unpacks to far more than a run of its size could")
    if size_bytes > free_bytes:
        raise InputError(f"{file}: needs {size_bytes >> 20} MiB to unpack. Set TMPDIR elsewhere.")
    places = {"/".join(member.filename.split("/")[1:3]) for member in members}
    if len(places) != 1 or not any(m.filename.startswith("provenance/") for m in members):
        raise EvidenceError(f"{file}: does not hold exactly one run")
    return places.pop()
