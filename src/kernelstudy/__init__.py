"""Turns "my kernel is faster" into a claim that a stranger can check."""

from importlib import import_module
from typing import TYPE_CHECKING

from kernelstudy.base.errors import EvidenceError, InputError, KernelstudyError, MissingError
from kernelstudy.base.shipped import SNAKEFILE

if TYPE_CHECKING:
    from kernelstudy.api import Results, Row, Sample, load_run, run_study
    from kernelstudy.judge.client import Judge
    from kernelstudy.live.bench import bench
    from kernelstudy.live.results.result import BenchResult
    from kernelstudy.oracle.tensors import Tensor
    from kernelstudy.profiling.capturing import capture
    from kernelstudy.profiling.profile import Profile

__version__ = "0.2.0"
__all__ = [
    "SNAKEFILE",
    "BenchResult",
    "EvidenceError",
    "InputError",
    "Judge",
    "KernelstudyError",
    "MissingError",
    "Profile",
    "Results",
    "Row",
    "Sample",
    "Tensor",
    "bench",
    "capture",
    "load_run",
    "run_study",
]
_HOMES = {  # these need no pipeline
    "capture": "kernelstudy.profiling.capturing",
    "Profile": "kernelstudy.profiling.profile",
    "Judge": "kernelstudy.judge.client",
    "Tensor": "kernelstudy.oracle.tensors",
    "bench": "kernelstudy.live.bench",
    "BenchResult": "kernelstudy.live.results.result",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    """The API brings NumPy with it, for which `kernelstudy --help` should not wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "kernelstudy.api")), name)
