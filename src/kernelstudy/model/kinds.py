"""What each kind of variant accepts and can do. Code tests these fields, never a kind's name."""

from collections.abc import Mapping
from dataclasses import dataclass

ARRAYS_ON: Mapping[str, tuple[str, ...]] = {  # array libraries, the default first
    "cpu": ("torch", "numpy", "mlx", "jax"),
    "cuda": ("torch", "mlx", "jax"),
    "metal": ("mlx",),
}


@dataclass(frozen=True)
class Capabilities:
    keys: tuple[str, ...] = ()  # its keys in a study file, besides the one that names the kind
    devices: tuple[str, ...] = tuple(ARRAYS_ON)
    examples: tuple[str, ...] = ()  # example entry points, for error messages
    shorthand: bool = False  # it is rewritten as another kind before a run is stored
    peer: bool = False  # its source names a built-in baseline, so there is no file to copy
    program: bool = False  # its source is a command line
    compiled: bool = False  # it is built beforehand, and its params become macros
    imported: bool = False  # its source is a Python file or module
    packed: bool = False  # its source is a JSON file, which holds its code and names its entry


_ALWAYS = ("threads", "waive")
_TUNABLE = ("params", "sweep", *_ALWAYS)

CAPABILITIES: Mapping[str, Capabilities] = {
    "kernel": Capabilities((*_TUNABLE, "compiler", "flags"), shorthand=True),
    "baseline": Capabilities(_TUNABLE, peer=True),
    "cpp": Capabilities(
        (*_TUNABLE, "compiler", "flags", "sources", "files", "rev"),
        devices=("cpu",),
        examples=("kernel.cpp:symbol",),
        compiled=True,
    ),
    "python": Capabilities(
        (*_TUNABLE, "arrays", "strided", "inplace", "files", "rev", "env", "interpreter"),
        examples=("kernel.py:function", "package.module:function"),
        imported=True,
    ),
    "cuda": Capabilities(
        (*_TUNABLE, "compiler", "flags", "sources", "files", "rev"),
        devices=("cuda",),
        examples=("kernel.cu:symbol",),
        compiled=True,
    ),
    "solution": Capabilities(
        (*_ALWAYS, "inplace", "rev"),
        devices=("cpu", "cuda"),
        examples=("solution.json",),
        packed=True,
    ),
    "command": Capabilities((*_ALWAYS, "env", "files", "rev"), program=True),
}
_TIMED_ELSEWHERE = Capabilities()


def capabilities(kind: str) -> Capabilities:
    """The kind's capabilities. A variant that another tool timed has an unknown kind, and none."""
    return CAPABILITIES.get(kind, _TIMED_ELSEWHERE)
