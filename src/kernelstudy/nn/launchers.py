"""Find and load the kernels' launchers, on first use."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from kernelstudy.base.modules import load_module
from kernelstudy.base.shipped import KERNELS


@cache
def _file(operator: str) -> ModuleType:
    return load_module(KERNELS / "triton" / f"{operator}.py")


def launcher(name: str) -> Callable[..., Any]:
    """An operator's file also has its `<operator>_backward`."""
    function: Callable[..., Any] = getattr(_file(name.removesuffix("_backward")), name)
    return function
