"""Turns "my kernel is faster" into a claim that a stranger can check."""

from importlib import import_module
from typing import TYPE_CHECKING

from kernelstudy.base.errors import EvidenceError, InputError, KernelstudyError, MissingError
from kernelstudy.base.shipped import SNAKEFILE

if TYPE_CHECKING:
    from kernelstudy.api import Results, Row, Sample, load_run, run_study
    from kernelstudy.operators.tensors import Tensor

__version__ = "0.1.0"
__all__ = [
    "SNAKEFILE",
    "EvidenceError",
    "InputError",
    "KernelstudyError",
    "MissingError",
    "Results",
    "Row",
    "Sample",
    "Tensor",
    "load_run",
    "run_study",
]
_HOMES = {"Tensor": "kernelstudy.operators.tensors"}  # an operator's file needs no pipeline


def __getattr__(name: str) -> object:
    """The API brings NumPy with it, for which `kernelstudy --help` should not wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "kernelstudy.api")), name)
