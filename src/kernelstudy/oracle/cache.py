"""Keep measured bounds on disk, outside any run, under a hash of all that decides them."""

import os
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelstudy.base import shipped
from kernelstudy.base.hashing import document_hash, file_hash
from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.model.arrays import device_of, moved_to
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.oracle.measured.spread import Measured

MOST_BYTES = 2 << 30  # of all entries; the one that was used longest ago goes first
_LARGEST_SHARE = 1 / 8  # the share of MOST_BYTES that one entry may take
# An entry is kept only if measuring took over 0.2 s, and longer than reading it at 200 MB/s would.
_LEAST_S, _READ_BYTES_PER_S = 0.2, 200e6
_HELD_SHARE = 1 / 16  # the share of the host's memory that the in-memory cache may take


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "kernelstudy", "oracles")


_held: dict[str, list[Measured]] | None = None  # the in-memory cache, if it is in use


def hold_in_memory() -> None:
    """Cache in memory from now on, and not on disk. Use it if no other process has these inputs."""
    global _held
    _held = {}


def cached(
    content: object,
    device: str,
    measure: Callable[[], list[Measured]],
    exact: Callable[[], Sequence[Array]],
) -> list[Measured]:
    """Look up the bounds for `content`, which is plain data, or else measure and store them.

    `exact` gives the exact values alone. A cache that cannot be read or written only costs time.
    """
    if _held is not None:
        if found := _held.get(key := document_hash(content)):
            pairs = zip(found, exact(), strict=True)
            return [replace(x, exact=part, bound=moved_to(x.bound, device)) for x, part in pairs]
        _hold(_held, key, found := measure())
        return found
    file = folder() / f"{document_hash([content, _code_hash()])}.npz"
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return _read(file, device)
    start = time.monotonic()
    found = measure()
    size_bytes = _size_bytes(found)
    is_dear = time.monotonic() - start > max(_LEAST_S, size_bytes / _READ_BYTES_PER_S)
    if is_dear and size_bytes <= _LARGEST_SHARE * MOST_BYTES:
        with suppress(OSError):
            _make_room(size_bytes)
            _write(file, found)
    return found


def _hold(held: dict[str, list[Measured]], key: str, found: list[Measured]) -> None:
    """Keep the bounds, but not the exact values, which are twice as large and cheap to compute.

    When full, keep the old entries. They are used in a cycle, so LRU would never have a hit.
    """
    size_bytes = sum(x.bound.nbytes for entry in (found, *held.values()) for x in entry)
    if size_bytes <= _HELD_SHARE * usable_memory_bytes():
        held[key] = [replace(x, exact=np.empty(0), bound=_parked(x.bound)) for x in found]


def _parked(bound: Any) -> Any:
    """A bound in the host's memory. One from a GPU goes to pinned memory, which is fast to read."""
    if device_of(bound).startswith("cuda"):
        return bound.to("cpu", non_blocking=True)  # torch pins the result of such a copy
    return on_the_host(bound)


def _size_bytes(found: list[Measured]) -> int:
    return sum(x.exact.nbytes + x.bound.nbytes for x in found)


def _read(file: Path, device: str) -> list[Measured]:
    with np.load(file) as stored:
        os.utime(file)
        return [
            Measured(
                moved_to(stored[f"exact{at}"], device),
                moved_to(stored[f"bound{at}"], device),
                str(dtype),
                bool(stored["lost"][at]),
            )
            for at, dtype in enumerate(stored["dtypes"])
        ]


def _write(file: Path, found: list[Measured]) -> None:
    arrays = {
        "dtypes": np.array([x.dtype for x in found]),
        "lost": np.array([x.lost for x in found]),
        **{f"exact{at}": on_the_host(x.exact) for at, x in enumerate(found)},
        **{f"bound{at}": on_the_host(x.bound) for at, x in enumerate(found)},
    }
    partial = file.with_suffix(f".{os.getpid()}.npz")
    np.savez(partial, allow_pickle=False, **arrays)
    partial.replace(file)


def _make_room(size_bytes: int) -> None:
    folder().mkdir(0o700, parents=True, exist_ok=True)  # results may come from private inputs
    entries = [(file.stat(), file) for file in folder().glob("*.npz")]
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        size_bytes += status.st_size
        if size_bytes > MOST_BYTES:
            file.unlink(missing_ok=True)


@cache
def _code_hash() -> str:
    folders = (shipped.PACKAGE / name for name in ("model", "method", "oracle"))
    return document_hash([file_hash(f) for folder in folders for f in sorted(folder.rglob("*.py"))])
