"""SHA-256 of bytes, arrays, files and JSON."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np


def bytes_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def array_key(data: bytes) -> str:
    """The key under which a record stores a small array in its `arrays`."""
    return bytes_hash(data)[:24]


def array_hash(*arrays: np.ndarray[Any, Any]) -> str:
    """The SHA-256 of the arrays' bytes, laid end to end."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def document_hash(document: Any) -> str:
    """The SHA-256 of the document as JSON, with sorted keys and no spaces."""
    text = json.dumps(msgspec.to_builtins(document), sort_keys=True, separators=(",", ":"))
    return bytes_hash(text.encode())
