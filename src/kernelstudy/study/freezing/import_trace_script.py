"""Imports a variant inside its own interpreter, and notes all that this loads.

That interpreter may lack kernelstudy, so this uses the standard library alone.
"""

import base64
import importlib
import os
import re
import site
import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_ROOT = "_kernelstudy_traced"
_SYSTEM = ("/usr/lib", "/lib/", "/lib64/", "/System/")
# Compilers' caches. Their files are built from the sources, and so need no hash. Under .cache only
# .so files match, since downloaded sources are kept there too.
_CACHES = re.compile(r"/(\.triton|torch_extensions|torchinductor_[^/]*)/|/\.cache/.*\.so$")


class _Finder:
    def __init__(self, folders: dict[str, str], others: Sequence[str] = ()) -> None:
        self._folders, self._others = folders, list(others)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folders = [self._folders[name]] if name in self._folders else self._others
        return PathFinder.find_spec(name, folders) if path is None else None


def trace(
    entries: list[str], beside: dict[str, str], known: dict[str, str], texts: dict[str, str]
) -> dict[str, Any]:
    """Import `entries`, and return the fields of a `Trace` of what they loaded.

    `beside` and `known` map import names to folders. `beside` is tried before sys.path, and `known`
    after it. A name that the code computes is in neither, and is looked for in the entries'
    folders. `texts` maps a file's path to the source, in base64, to run in place of that file.
    """
    default, earlier, started = list(sys.path), set(sys.modules), time.time()
    sources = _read_sources_from(texts)
    homes = [os.path.dirname(entry) for entry in entries if os.path.isabs(entry)]
    sys.meta_path[:] = [_Finder(beside), *sys.meta_path, _Finder(known, homes)]
    complete = True
    for entry in entries:
        try:
            _execute(Path(entry)) if os.path.isabs(entry) else importlib.import_module(entry)
        except BaseException:  # the build will report this error, with its line
            complete = False
    installed = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    environment = (f"{os.path.realpath(folder)}/" for folder in installed)
    shared = (*environment, *_SYSTEM, *(f"{p}/lib/" for p in (sys.prefix, sys.base_prefix)))

    def own(paths: Sequence[str]) -> list[str]:
        real = (os.path.realpath(path) for path in paths if os.path.exists(path))
        kept = (path for path in real if not path.startswith(shared) and not _CACHES.search(path))
        return sorted({p for p in kept if os.path.isdir(p) or os.path.getmtime(p) < started})

    first = next((at for at, folder in enumerate(sys.path) if folder in default), 0)
    loaded = {name: own(_places(sys.modules[name])) for name in set(sys.modules) - earlier}
    return {
        "complete": complete,
        "before": [str(folder) for folder in sys.path[:first]],
        "after": [str(folder) for folder in sys.path[first:] if folder not in default],
        "modules": {
            name: places
            for name, places in loaded.items()
            if places and name.isidentifier() and name != _ROOT
        },
        "files": own([*sources, *_mapped_libraries()]),
    }


def _read_sources_from(texts: dict[str, str]) -> list[str]:
    """Make imports use `texts`. Return a list that collects the path of each source loaded."""
    sources: list[str] = []
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        sources.append(str(loader.path))
        text = texts.get(os.path.realpath(loader.path))
        if text is None:
            return usual(loader, name)
        return compile(base64.b64decode(text), loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    return sources


def _execute(file: Path) -> None:
    """Run a file with each folder above it as a package, so that its relative imports work."""
    name = _ROOT
    for folder in reversed(file.parents):
        package = ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(folder)]
        sys.modules[name] = module_from_spec(package)
        name += "._"
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _places(module: object) -> list[str]:
    """A top-level module's file or folders. Empty if it was loaded under another name."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if not isinstance(spec, ModuleSpec) or "." in spec.name:
        return []
    if spec.submodule_search_locations is not None:
        return list(spec.submodule_search_locations)
    named = spec.has_location and Path(str(spec.origin)).name.partition(".")[0] == spec.name
    return [str(spec.origin)] if named else []


def _mapped_libraries() -> list[str]:
    maps = Path("/proc/self/maps")
    text = os.fsdecode(maps.read_bytes()) if maps.exists() else ""
    return re.findall(r"(?m)^[^/\n]* (/.*\.so[.\d]*)$", text)
