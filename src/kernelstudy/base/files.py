"""Write files atomically, and read untrusted files within limits on their size."""

import gzip
import io
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelstudy.base.errors import EvidenceError, InputError

T = TypeVar("T")
FORMAT = 2  # the format that this release writes. It reads every earlier one too
MAX_JSON_BYTES = 128 << 20
PARTIAL = ".partial"
_PIECE_BYTES = 1 << 20
_UNREADABLE = (OSError, EOFError, zlib.error)


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically, compressing if its name ends in .gz."""
    data = _compressed_for(path, data)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _draft_of(path)
    try:
        with partial.open("wb") as stream:
            with suppress(OSError):  # keep the permissions of the file that it replaces, if any
                shutil.copymode(path, partial)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, and then rename it to `path`, so that it appears whole."""
    draft = _draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")


def _compressed_for(path: Path, data: bytes) -> bytes:
    return gzipped(data) if path.suffix == ".gz" else data


def gzipped(data: bytes) -> bytes:
    """Compress at level 6, since level 9 would take most of a large import's time."""
    return gzip.compress(data, compresslevel=6, mtime=0)


def readable_json(document: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def write_json(path: Path, document: Any) -> None:
    encode = msgspec.json.encode if path.suffix == ".gz" else readable_json
    write_bytes(path, encode(document))


def write_json_in_place(path: Path, document: Any) -> None:
    """Write straight to a path that the user named, with no rename, since it may be /dev/stdout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_compressed_for(path, readable_json(document)))


def read_bytes(path: Path, limit_bytes: int, label: str = "") -> bytes:
    """Read a stored file, and refuse a symlink. `label` names the file in errors."""
    label = label or path.name
    if path.is_symlink() or not path.is_file():
        raise EvidenceError(f"{label}: is missing, or is not a plain file")
    try:
        data = _read_within(path, limit_bytes)
    except _UNREADABLE as error:
        raise EvidenceError(f"{label}: is truncated or unreadable: {error}") from None
    if data is None:
        raise EvidenceError(f"{label}: is larger than the {limit_bytes} bytes that it can be")
    return data


def read_input(path: Path, limit_bytes: int, if_larger: str = "Split it.") -> bytes:
    """Read a file that the user named. `if_larger` is the remedy for one over the limit."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        data = _read_within(path, limit_bytes)
    except _UNREADABLE as error:
        raise InputError(f"{path}: is truncated or unreadable: {error}.") from None
    if data is None:
        raise InputError(f"{path}: is larger than {limit_bytes:,} bytes. {if_larger}")
    return data


def _read_within(path: Path, limit_bytes: int) -> bytes | None:
    """The file's contents, decompressed if its name ends in .gz, or None if over the limit."""
    if path.stat().st_size > limit_bytes:
        return None
    data = io.BytesIO()
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        # Read in pieces, since one read would reserve memory for the whole limit.
        while data.tell() <= limit_bytes and (piece := stream.read(_PIECE_BYTES)):
            data.write(piece)
    return data.getvalue() if data.tell() <= limit_bytes else None


def read_json(path: Path, kind: type[T], label: str = "") -> T:
    """Parse a stored file as `kind`. Ignore unknown fields, but refuse an unknown `format`."""
    label = label or path.name
    data = read_bytes(path, MAX_JSON_BYTES, label)
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if not 1 <= version <= FORMAT:
            raise EvidenceError(f"{label}: has format {version}; upgrade kernelstudy to read it")
        # Parse a dict with `json`, whose handling of floats defines `document_hash` (hashing.py).
        return json.loads(data) if kind is dict else msgspec.json.decode(data, type=kind)
    except RecursionError:
        raise EvidenceError(f"{label}: is nested too deeply") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise EvidenceError(f"{label}: is truncated or malformed: {error}") from None


class _Versioned(msgspec.Struct):
    format: int
