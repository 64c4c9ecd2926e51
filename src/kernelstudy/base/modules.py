"""Import a variant's Python file, and the modules beside it, under names unique to that import."""

import ast
import builtins
import importlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PREFIX = "_kernelstudy_variant_"
_serial = itertools.count()


def load_module(
    path: Path,
    root: Path | None = None,
    edit: Callable[[ast.Module], None] | None = None,
    given: Mapping[str, Any] = {},
    imports: Mapping[str, Path] = {},
) -> ModuleType:
    """Import `path` afresh, with private copies of the modules beside it.

    In that file, `import helper` and `importlib.import_module("helper")` both find such a copy.

    `root` is the highest folder that relative imports may reach, by default the file's own. `edit`
    changes the syntax tree before it runs, and `given` holds initial globals. `imports` maps
    further module names to their files, which may be in any folder.
    """
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    root = root or path.parent
    spec = ModuleSpec(f"{_PREFIX}{next(_serial)}", None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[spec.name] = module_from_spec(spec)
    parts = path.relative_to(root).with_suffix("").parts
    _homes[spec.name] = (".".join([spec.name, *parts[:-1]]), path.parent)
    _named[spec.name] = {
        name: cache(partial(load_module, file, imports=imports)) for name, file in imports.items()
    }
    package = importlib.import_module(_homes[spec.name][0])
    # Load by path: kernel.v2.py has no importable name, and a folder kernel/ would hide kernel.py.
    name = f"{package.__name__}.{path.stem.replace('.', '_')}"
    loader = _Loader(name, str(path))
    loader.edit = edit
    entry = ModuleSpec(name, loader, origin=str(path))
    entry.has_location = True
    module = sys.modules[name] = module_from_spec(entry)
    vars(module).update(given)
    loader.exec_module(module)
    return module


def paths_beside(file: Path, relative: Mapping[str, str]) -> dict[str, Path]:
    return {name: Path(os.path.normpath(file.parent / path)) for name, path in relative.items()}


# For each call of `load_module`, by its top package's name: the package and the folder of the
# loaded file. An absolute import is looked for there first.
_homes: dict[str, tuple[str, Path]] = {}
# For each call of `load_module`: a function that loads each module of its `imports` argument.
_named: dict[str, dict[str, Callable[[], ModuleType]]] = {}


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_PREFIX):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(fullname, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    edit: Callable[[ast.Module], None] | None = None

    def get_code(self, fullname: str) -> CodeType:
        # No .pyc: a stale one hides an edit, and a new one would change the frozen sources.
        tree = ast.parse(self.get_data(self.path), self.path)
        if self.edit:
            self.edit(tree)
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        package, folder = _homes[module.__name__.partition(".")[0]]
        named = _named[module.__name__.partition(".")[0]]
        local = {p.stem for p in folder.iterdir() if p.suffix == ".py" or any(p.glob("*.py"))}
        local.discard(Path(self.path).stem)  # in triton.py, `import triton` means the library

        # Give the module its own `__import__`, so that a later import in a function is private too.
        imports = _Imports(package, local, named)
        module.__dict__["__builtins__"] = {**vars(builtins), "__import__": imports.statement}
        super().exec_module(module)


class _Imports:
    """Replaces a loaded module's `__import__` and `importlib`, to find the modules beside it."""

    def __init__(
        self, package: str, local: Collection[str], named: Mapping[str, Callable[[], ModuleType]]
    ) -> None:
        self._package, self._local, self._named = package, local, named
        util = _Altered(importlib.util, find_spec=self.find_spec)
        own = _Altered(importlib, import_module=self.import_module, util=util)
        self._altered = {"importlib": own, "importlib.util": util}

    def _full_name(self, name: str) -> str:
        return f"{self._package}.{name}" if name.partition(".")[0] in self._local else name

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        if name in self._named:
            return self._named[name]()
        return importlib.import_module(self._full_name(name), package and self._full_name(package))

    def find_spec(self, name: str, package: str | None = None) -> ModuleSpec | None:
        if name in self._named:
            return self._named[name]().__spec__
        return importlib.util.find_spec(self._full_name(name), package and self._full_name(package))

    def statement(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        if name in self._named:
            return self._named[name]()
        builtins.__import__(self._full_name(name), globals, locals, fromlist)
        bound = self._full_name(name if fromlist else name.partition(".")[0])
        return self._altered.get(bound) or sys.modules[bound]


class _Altered(ModuleType):
    """A view of a module, in which some attributes are replaced."""

    def __init__(self, module: ModuleType, **replaced: object) -> None:
        vars(self).update(vars(module), **replaced)

    def __getattr__(self, name: str) -> Any:  # such as a submodule that was imported since
        return getattr(sys.modules[self.__name__], name)
