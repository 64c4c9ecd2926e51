"""Unpack an untrusted ZIP or tar.xz file. Accept only plain files, of one run and its report."""

import io
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from kernelstudy.base.errors import EvidenceError, InputError

_MAX_FILES = 250_000
# A file is refused as a decompression bomb if it unpacks to over 50 times its size, and to over 256
# MiB. A real run expands about tenfold.
_EXPANSION, _ALWAYS_ALLOWED_BYTES = 50, 256 << 20
_MEMBER = re.compile(r"(provenance|reports)(/(?!\.\.?(/|$))[^/\\\0]+){3,}")
_FINDER = re.compile(r"__MACOSX/.*|(.*/)?\.DS_Store")
_ZIP, _XZ = b"PK", b"\xfd7zXZ"
_READ_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tarfile.TarError, lzma.LZMAError),
    *(EOFError, ValueError, RuntimeError),
)


@dataclass(frozen=True)
class _Member:
    name: str
    size_bytes: int
    plain: bool
    open: Callable[[], IO[bytes] | None]


def unpack(file: Path, into: Path) -> str:
    """Unpack `file` into the folder `into`, and return the run's <study>/<run>."""
    with file.open("rb") as stream:
        start = stream.read(len(_XZ))
    if not start.startswith((_ZIP, _XZ)):
        raise InputError(
            f"{file}: is not a run. Name a folder provenance/<study>/<run>, an archive or a bundle."
        )
    try:
        return (_unzip if start.startswith(_ZIP) else _untar)(file, into)
    except (FileExistsError, NotADirectoryError):
        raise EvidenceError("holds one name twice") from None
    except _READ_ERRORS as error:
        raise EvidenceError(f"is truncated or damaged: {error}") from None


def _unzip(file: Path, into: Path) -> str:
    with zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise EvidenceError("is compressed in a way that no bundle is")
        members = (
            _Member(
                entry.filename,
                entry.file_size,  # ZipFile reads no further than this
                stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG),
                partial(archive.open, entry),
            )
            for entry in entries
        )
        return _write(file, members, into)


def _untar(file: Path, into: Path) -> str:
    with lzma.open(file) as stream:
        data = stream.read(_allowed_bytes(file) + 1)
    _require_modest(file, len(data))
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = (
            _Member(entry.name, entry.size, entry.isreg(), partial(archive.extractfile, entry))
            for entry in archive
            if not entry.isdir()
        )
        return _write(file, members, into)


def _write(file: Path, listed: Iterable[_Member], into: Path) -> str:
    members = _unwrapped([member for member in listed if not _FINDER.fullmatch(member.name)])
    place = _checked_place(file, members, shutil.disk_usage(into).free)
    for member in members:
        (into / member.name).parent.mkdir(parents=True, exist_ok=True)
        source = member.open()
        assert source  # only a link or a device gives None, and those were refused
        with source, (into / member.name).open("xb") as target:
            shutil.copyfileobj(source, target)
    return place


def _unwrapped(members: list[_Member]) -> list[_Member]:
    """Strip the outer folder that macOS's Finder adds when it unzips a bundle and zips it again."""
    tops = {member.name.partition("/")[0] for member in members}
    if len(tops) != 1 or tops & {"provenance", "reports", "", ".."}:
        return members
    return [replace(member, name=member.name.split("/", 1)[-1]) for member in members]


def _checked_place(file: Path, members: list[_Member], free_bytes: int) -> str:
    odd = [
        member.name for member in members if not (member.plain and _MEMBER.fullmatch(member.name))
    ]
    if odd:
        raise EvidenceError(f"{odd[0][:200]!r} is not a plain file of a run or its report")
    size_bytes = sum(member.size_bytes for member in members)
    _require_modest(file, size_bytes, len(members))
    if size_bytes > free_bytes:
        raise InputError(f"{file}: needs {size_bytes >> 20} MiB to unpack. Set TMPDIR elsewhere.")
    places = {"/".join(member.name.split("/")[1:3]) for member in members}
    if len(places) != 1 or not any(member.name.startswith("provenance/") for member in members):
        raise EvidenceError("does not hold exactly one run")
    return places.pop()


def _allowed_bytes(file: Path) -> int:
    return max(_ALWAYS_ALLOWED_BYTES, _EXPANSION * file.stat().st_size)


def _require_modest(file: Path, size_bytes: int, files: int = 1) -> None:
    if files > _MAX_FILES or size_bytes > _allowed_bytes(file):
        raise EvidenceError("unpacks to far more than a run of its size could")
