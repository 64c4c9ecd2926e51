"""Find and load the kernels' functions, on first use."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from kernelstudy.base.modules import load_module
from kernelstudy.base.shipped import KERNELS


@cache
def _file(stem: str) -> ModuleType:
    return load_module(KERNELS / "triton" / f"{stem}.py")


def launcher(name: str) -> Callable[..., Any]:
    """Load a function of kernels/triton/, named as file:function, as in rmsnorm:prepare_rmsnorm."""
    stem, _, function = name.partition(":")
    found: Callable[..., Any] = getattr(_file(stem), function)
    return found
