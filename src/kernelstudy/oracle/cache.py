"""Keep measured bounds on disk, outside any run, keyed by a hash of what they depend on.

The exact values are not kept. They are twice as large as the bounds, and cost only one run of the
reference, whereas a bound costs dozens.

A function can also change through what its file imports or reads. So an entry is used only if one
of its two *witnesses* still holds: the checksum of the function's own results, or the run's frozen
copy of the sources that it was measured from. The second is for a function whose results differ
from call to call, as a GPU's atomic additions make them.
"""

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

MOST_BYTES = 4 << 30  # above this total, the least recently used entries are deleted
_LARGEST_SHARE = 1 / 4  # the share of MOST_BYTES that one entry may take
# An entry is kept only if measuring took over 0.2 s, and longer than reading it at 200 MB/s would.
_LEAST_S, _READ_BYTES_PER_S = 0.2, 200e6
_HELD_SHARE = 1 / 16  # the share of the host's memory that the in-memory cache may take


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "kernelstudy", "oracles")


_held: dict[str, list[Measured]] | None = None  # the in-memory cache, if it is in use
_frozen: tuple[str, ...] = ()  # a hash that identifies this process's frozen sources, if it has any


def hold_in_memory() -> None:
    """Cache in memory, not on disk. For a process whose sources and inputs no other one shares."""
    global _held
    _held = {}


def runs_from(sources: Path) -> None:
    """Record that this process runs the frozen copy in `sources`, as all workers of a run do."""
    global _frozen
    with suppress(FileNotFoundError):  # a study of shipped operators and baselines has no sources
        _frozen = (document_hash([str(sources), sources.stat().st_ctime_ns]),)


def cached(
    content: object,
    own_results: str,
    device: str,
    measure: Callable[[], list[Measured]],
    exact: Callable[[], Sequence[Array]],
) -> list[Measured]:
    """Look up the bounds for `content`, which is plain data, or else measure and store them.

    `own_results` is the checksum of one plain call's results, and `exact` gives the exact values
    alone. A cache that cannot be read or written only costs time.
    """
    key, witnesses = document_hash([content, _code_hash()]), {own_results, *_frozen}
    if bounds := _read(key, witnesses) if _held is None else _held.get(key):
        pairs = zip(bounds, exact(), strict=True)
        return [replace(x, exact=part, bound=moved_to(x.bound, device)) for x, part in pairs]
    start = time.monotonic()
    found = measure()
    if _held is None:
        _store(key, witnesses, found, time.monotonic() - start)
    else:
        _hold(_held, key, found)
    return found


def _hold(held: dict[str, list[Measured]], key: str, found: list[Measured]) -> None:
    """Add an entry if it fits. None is evicted: they are used in a cycle, so LRU would not hit."""
    if sum(map(_size_bytes, (found, *held.values()))) <= _HELD_SHARE * usable_memory_bytes():
        held[key] = [replace(x, exact=np.empty(0), bound=_parked(x.bound)) for x in found]


def _parked(bound: Any) -> Any:
    """Move a bound to the host. One from a GPU goes to pinned memory, which is quick to upload."""
    if device_of(bound).startswith("cuda"):
        return bound.to("cpu", non_blocking=True)  # torch pins the result of such a copy
    return on_the_host(bound)


def _size_bytes(found: list[Measured]) -> int:
    return sum(x.bound.nbytes for x in found)


def _read(key: str, witnesses: set[str]) -> list[Measured]:
    """An entry's bounds, on the host. Empty if it is missing, damaged, or shares no witness."""
    file = folder() / f"{key}.npz"
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as z:
        if witnesses.isdisjoint(z["witnesses"]):
            return []
        os.utime(file)
        return [
            Measured(np.empty(0), z[f"bound{at}"], str(dtype), bool(z["lost"][at]))
            for at, dtype in enumerate(z["dtypes"])
        ]
    return []


def _store(key: str, witnesses: set[str], found: list[Measured], measuring_s: float) -> None:
    size_bytes = _size_bytes(found)
    is_dear = measuring_s > max(_LEAST_S, size_bytes / _READ_BYTES_PER_S)
    if not is_dear or size_bytes > _LARGEST_SHARE * MOST_BYTES:
        return
    arrays = {
        "witnesses": np.array(list(witnesses)),
        "dtypes": np.array([x.dtype for x in found]),
        "lost": np.array([x.lost for x in found]),
        **{f"bound{at}": on_the_host(x.bound) for at, x in enumerate(found)},
    }
    with suppress(OSError):
        _make_room(size_bytes)
        partial = folder() / f"{key}.{os.getpid()}.npz"
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(folder() / f"{key}.npz")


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
