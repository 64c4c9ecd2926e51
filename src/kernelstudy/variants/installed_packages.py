"""Find where a variant's imports are installed, and their versions.

This runs in the variant's own interpreter, which may lack kernelstudy, so it uses only the standard
library.
"""

import base64
import csv
import hashlib
import importlib.util
import json
import os
import platform
import re
import site
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

_RESULTS = ("provenance", "reports")


def files_under(place: Path) -> Iterator[Path]:
    """A package's own files, without caches, environments, or the runs of a study inside it."""
    if place.is_file():
        yield place
    visited = set()
    for folder, folders, names in os.walk(place, followlinks=True):
        if os.path.realpath(folder) in visited or "pyvenv.cfg" in names:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        left_out = _RESULTS if ".kernelstudy" in folders else ()
        folders[:] = sorted(name for name in folders if is_own(name) and name not in left_out)
        yield from filter(Path.is_file, (Path(folder, n) for n in sorted(names) if is_own(n)))


def is_own(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def content_hash(places: list[Path]) -> str:
    """The SHA-256 of the one file under `places`, or of the names and hashes if there are more."""
    hashes = [(str(f.relative_to(p)), _sha256(f).hex()) for p in places for f in files_under(p)]
    if len(hashes) == 1:
        return hashes[0][1]
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


def _sha256(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def locate(names: list[str]) -> dict[str, Any]:
    return {"path": sys.path, "found": {name: _found(name) for name in names}}


def versions(names: list[str]) -> dict[str, str]:
    found = {name: _version(name) for name in names}
    return {"python": platform.python_version(), **{n: v for n, v in found.items() if v}}


def _found(name: str) -> dict[str, Any]:
    places = _places(name)
    owners = [owner for place in places for owner in _owners(place)]
    return {
        "places": [_real(place) for place in places if not _is_ordinary(place)],
        "installed": [_real(place) for place in places if _is_ordinary(place)],
        "distributions": sorted({owner.metadata["Name"] for owner in owners}),
        "requires": sorted({name for owner in owners for name in _required_imports(owner)}),
        "project": next(filter(None, map(_project, owners)), ""),
    }


def _places(name: str) -> list[Path]:
    """A module's file, or a package's folders. Nothing is imported."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except (ImportError, ValueError):
        return []
    if not spec:
        return []
    places = [Path(folder) for folder in spec.submodule_search_locations or ()]
    if spec.has_location and spec.origin:
        origin = Path(spec.origin)
        places.insert(0, origin if spec.submodule_search_locations is None else origin.parent)
    # For a path inside a zip archive, use the archive itself.
    found = (p if p.exists() else next(filter(Path.is_file, p.parents), None) for p in places)
    return list(dict.fromkeys(filter(None, found)))


def _real(place: Path) -> str:
    """The real path. An editable install may be a folder of links, so follow its __init__.py."""
    first = place / "__init__.py"
    return str(first.resolve().parent if first.is_file() else place.resolve())


_distributions_by_import = cache(metadata.packages_distributions)


def _owners(place: Path) -> list[metadata.Distribution]:
    """The distributions that installed `place`."""
    name = place.name.partition(".")[0]
    # Try the distribution of the same name first, which saves reading every distribution's files.
    return _installed(place, [name]) or _installed(place, _distributions_by_import().get(name, ()))


def _installed(place: Path, names: Iterable[str]) -> list[metadata.Distribution]:
    """The distributions of these `names` that really installed files beside `place`.

    In site-packages, any distribution counts, since a system's packages have no RECORD file.
    Elsewhere a RECORD is needed, which leaves out a working tree's egg-info.
    """
    in_site = str(place.parent) in [*site.getsitepackages(), site.getusersitepackages()]
    found = (metadata.distributions(name=name, path=[str(place.parent)]) for name in set(names))
    return [each for each in chain(*found) if in_site or each.read_text("RECORD")]


def _required_imports(distribution: metadata.Distribution) -> Iterator[str]:
    always = (r for r in distribution.requires or () if not re.search(r"\bextra\s*==", r))
    for required in {normalized(re.split(r"[^\w.-]", requirement)[0]) for requirement in always}:
        by_import = _distributions_by_import().items()
        names = [name for name, owners in by_import if required in map(normalized, owners)]
        # An editable install lists only its import hook, so assume that it is imported by its
        # distribution's name.
        yield from [n for n in names if n.isidentifier() and not n.startswith("_")] or [required]


def normalized(distribution: str | None) -> str:
    """A distribution's name in one spelling, since pip takes `ML-dtypes` for `ml_dtypes`."""
    return re.sub(r"[-_.]+", "_", distribution or "").lower()


def _project(distribution: metadata.Distribution) -> str:
    """The local folder from which the distribution was installed, or "" if there is none."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    folder = unquote(urlparse(origin["url"]).path) if "dir_info" in origin else ""
    return folder if os.path.isdir(folder) else ""


def _is_ordinary(place: Path) -> bool:
    """Whether a version identifies `place`: it was installed, and not from a local folder."""
    owners = _owners(place)
    return bool(owners) and not any(map(_project, owners))


def _version(name: str) -> str:
    """The version of a distribution or module, plus a hash unless it is an unedited release."""
    places = _places(name)
    owners = (owner for place in places for owner in _owners(place))
    distribution = next(iter(metadata.distributions(name=name)), None) or next(owners, None)
    version = distribution.version if distribution else ""
    if loose := [place for place in places if not _is_ordinary(place)]:
        return f"{version} sha256 {content_hash(loose)}".strip()
    if distribution and (digest := _unreleased_hash(distribution)):
        return f"{version} sha256 {digest}"
    return version


def _unreleased_hash(distribution: metadata.Distribution) -> str:
    """A hash of the distribution's files, if it came from a URL or path, or was edited. Else ""."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    recorded = {row[0]: row[1] for row in rows if len(row) > 1}
    root = str(distribution.locate_file(""))
    record = next((name for name in recorded if name.endswith(".dist-info/RECORD")), "")
    installed_ns = _modified_ns(os.path.join(root, record))
    listed = {
        name: digest
        for name, digest in recorded.items()
        if digest and not re.search(r"^\.\.|\.dist-info/|\.pyc$", name)
    }
    present = dict(listed)
    for name in listed:
        if name.endswith(".py") and _modified_ns(os.path.join(root, name)) > installed_ns:
            digest = base64.urlsafe_b64encode(_sha256(Path(root, name))).decode().rstrip("=")
            present[name] = f"sha256={digest}"
    if present == listed and not distribution.read_text("direct_url.json"):
        return ""
    return hashlib.sha256(json.dumps(sorted(present.items())).encode()).hexdigest()


def _modified_ns(file: str) -> int:
    try:
        return os.stat(file).st_mtime_ns
    except OSError:
        return 0
