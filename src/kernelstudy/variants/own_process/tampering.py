"""Catch a variant that monkey-patches a clock, or the code that times it and reads its results.

A variant that is written to evade these checks can do so. The engine therefore also checks each
process's times against its own clock, in `engine/timing/claimed_times.py`.
"""

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType

from kernelstudy.model.records import CLOCK, Fault
from kernelstudy.variants.failures import Misbehaviour

_OF_LIBRARIES = {
    "time": ("perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "clock_gettime_ns"),
    "multiprocessing.connection": ("Connection.send", "Connection.recv"),
    "torch": (
        *("cuda.synchronize", "_C._cuda_synchronize", "cuda.CUDAGraph.replay"),
        *("cuda.Event", "cuda.Event.record", "cuda.Event.elapsed_time"),
        *("Tensor.detach", "Tensor.reshape", "Tensor.clone"),  # used to read a result
    ),
}
_OUR_MODULES = (
    *("variants.calls.functions", "variants.calls.arrays", "variants.calls.c_entries"),
    *("variants.calls.bursts", "variants.own_process.server", "variants.sampler"),
    *("variants.failures", "devices.threads"),
)


class Originals:
    """Remembers each watched function from before the variant was loaded, to compare later."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[object, str, object]] = {}  # (owner, attribute, value)

    def note(self) -> None:
        """Record the watched names of all modules imported so far. An earlier record is kept."""
        for label, owner, name in _watched():
            self._values.setdefault(label, (owner, name, getattr(owner, name, None)))

    def require_unchanged(self) -> None:
        for label, (owner, name, value) in self._values.items():
            if getattr(owner, name, None) is not value:
                raise Misbehaviour(Fault(CLOCK, f"replaced {label}, on which the timer relies"))


def _watched() -> Iterator[tuple[str, object, str]]:
    for library, paths in _OF_LIBRARIES.items():
        for path in paths if library in sys.modules else ():
            *parents, name = path.split(".")
            owner: object = sys.modules[library]
            for parent in parents:
                owner = getattr(owner, parent, None)
            yield f"{library}.{path}", owner, name
    for name in _OUR_MODULES:
        if module := sys.modules.get(f"kernelstudy.{name}"):
            yield from _code_in(module, module.__name__)


def _code_in(owner: ModuleType | type, label: str) -> Iterator[tuple[str, object, str]]:
    """The callables that a module names, and the methods of the classes that it defines."""
    for name, value in vars(owner).items():
        if callable(value):
            yield f"{label}.{name}", owner, name
        if isinstance(value, FunctionType):
            yield f"the code of {label}.{name}", value, "__code__"
        elif isinstance(value, type) and value.__module__ == label:
            yield from _code_in(value, f"{label}.{name}")
