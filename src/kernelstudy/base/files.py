"""Write files atomically, and read untrusted files within limits on their size."""

import gzip
import io
import json
import os
import zlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelstudy.base.errors import EvidenceError

T = TypeVar("T")
FORMAT = 2  # the format that this release writes. It reads every earlier one too
MAX_JSON_BYTES = 128 << 20
PARTIAL = ".partial"
_PIECE_BYTES = 1 << 20


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically, compressing if its name ends in .gz."""
    data = _compressed_for(path, data)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _compressed_for(path: Path, data: bytes) -> bytes:
    return gzip.compress(data, mtime=0) if path.suffix == ".gz" else data


def readable_json(document: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def write_json(path: Path, document: Any) -> None:
    encode = msgspec.json.encode if path.suffix == ".gz" else readable_json
    write_bytes(path, encode(document))


def write_json_in_place(path: Path, document: Any) -> None:
    """Write to a path that the user named. It is not replaced, since it may be /dev/stdout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_compressed_for(path, readable_json(document)))


def read_bytes(path: Path, limit_bytes: int, label: str = "") -> bytes:
    """Read a file of at most `limit_bytes`, and decompress a .gz. `label` names it in errors."""
    label = label or path.name
    if path.is_symlink() or not path.is_file():
        raise EvidenceError(f"{label}: is missing, or is not a plain file")
    data = io.BytesIO()
    try:
        if path.stat().st_size <= limit_bytes:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                # Read in pieces, since one read would reserve memory for the whole limit.
                while data.tell() <= limit_bytes and (piece := stream.read(_PIECE_BYTES)):
                    data.write(piece)
    except (OSError, EOFError, zlib.error) as error:
        raise EvidenceError(f"{label}: is truncated or unreadable: {error}") from None
    if max(data.tell(), path.stat().st_size) > limit_bytes:
        raise EvidenceError(f"{label}: is larger than the {limit_bytes} bytes that it can be")
    return data.getvalue()


def read_json(path: Path, kind: type[T], label: str = "") -> T:
    """Parse a stored file as `kind`. Ignore unknown fields, but refuse an unknown `format`."""
    label = label or path.name
    data = read_bytes(path, MAX_JSON_BYTES, label)
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if not 1 <= version <= FORMAT:
            raise EvidenceError(f"{label}: has format {version}; upgrade kernelstudy to read it")
        # Parse a dict with `json`, since `document_hash` is defined on that module's floats.
        return json.loads(data) if kind is dict else msgspec.json.decode(data, type=kind)
    except RecursionError:
        raise EvidenceError(f"{label}: is nested too deeply") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise EvidenceError(f"{label}: is truncated or malformed: {error}") from None


class _Versioned(msgspec.Struct):
    format: int
