"""Keep MLX on the CPU in a CPU study. Left alone, it takes a GPU wherever it finds one."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_CORE = "mlx.core"


def keep_mlx_on_the_cpu() -> None:
    """Set MLX's default device now, or when it is imported. This does not import it."""
    if _CORE in sys.modules:
        _choose_the_cpu(sys.modules[_CORE])
    elif not any(isinstance(finder, _OnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OnImport())


def _choose_the_cpu(mx: Any) -> None:
    mx.set_default_device(mx.cpu)


class _OnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name != _CORE or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_choose(module: Any) -> None:
            execute(module)
            _choose_the_cpu(module)

        loader.exec_module = execute_and_choose
        return spec
