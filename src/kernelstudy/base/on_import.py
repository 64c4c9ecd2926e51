"""Patch a library when a variant imports it, to avoid the cost of importing it in advance."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def when_imported(name: str, adjust: Callable[[ModuleType], None]) -> None:
    """Call `adjust` on the module `name` now, or else right after it is imported."""
    if name in sys.modules:
        adjust(sys.modules[name])
    elif (finder := _Finder(name, adjust)) not in sys.meta_path:
        sys.meta_path.insert(0, finder)


@dataclass(frozen=True)
class _Finder:
    name: str
    adjust: Callable[[ModuleType], None]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name != self.name or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_adjust(module: ModuleType) -> None:
            execute(module)
            self.adjust(module)

        loader.exec_module = execute_and_adjust
        return spec
